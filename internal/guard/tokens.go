package guard

import (
	"bytes"
	"encoding/base64"
	"strings"
)

// longestToken bounds what is held for one credential, private keys apart.
const longestToken = 8 << 10

// surePrefixes start nothing but tokens, and costly ones. A real one can look made up by chance, so its looks are not judged.
const surePrefixes = " AKIA ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- sk-ant- sk-proj- sk_live_ rk_live_ "

// tokenFormat is a credential that its issuer marks with a prefix.
type tokenFormat struct {
	rule string
	// prefixes are parted by spaces.
	prefixes string
	body     class
	// least and most bound the body's length. Without most, a longer body is masked whole.
	least, most int
}

var tokenFormats = [...]tokenFormat{
	// Later lines are tried first, so a prefix comes before those that extend it.
	{"api-key", "sk-", urlSafe, 32, 0},
	{"1password-key", "A3-", urlSafe, 36, 37},
	{"1password-token", "ops_eyJ", base64Any, 100, 0},
	{"adobe-secret", "p8e-", urlSafe, 32, 32},
	{"age-key", "AGE-SECRET-KEY-1", capitals, 58, 0},
	{"alibaba-key", "LTAI", alnum, 12, 20},
	{"anthropic-key", "sk-ant-", urlSafe, 24, 0},
	{"artifactory-token", "AKCp cmVmdGtu", alnum, 52, 0},
	{"atlassian-token", "ATATT3 ATCTT3", token68, 100, 0},
	{"authress-key", "scauth_ authress_", token68, 56, 0},
	{"aws-access-key", "A3T", capitals, 17, 17},
	{"aws-access-key", "AKIA ASIA ABIA ACCA", capitals, 16, 16},
	{"aws-bedrock-key", "ABSK bedrock-api-key-", base64Std, 100, 0},
	{"aws-mws-token", "amzn.mws.", urlSafe, 36, 36},
	{"bitbucket-token", "ATBB BBDC-", base64Any, 28, 0},
	{"braintree-token", "access_token$production$", password, 40, 0},
	{"brevo-key", "xkeysib- xsmtpsib-", urlSafe, 64, 0},
	{"buildkite-token", "bkua_", hexDigit, 40, 0},
	{"circleci-token", "CCIPAT_ CCIPRJ_", urlSafe, 40, 0},
	{"clickhouse-key", "4b1d", alnum, 38, 38},
	{"clojars-token", "CLOJARS_", alnum, 60, 0},
	{"cloudflare-origin-key", "v1.0-", urlSafe, 171, 171},
	{"databricks-token", "dapi", hexDigit, 32, 32},
	{"defined-networking-key", "dnkey-", urlSafe, 79, 0},
	{"digitalocean-token", "dop_v1_ doo_v1_ dor_v1_", hexDigit, 64, 0},
	{"docker-token", "dckr_pat_ dckr_oat_ SWMTKN-1-", urlSafe, 24, 0},
	{"doppler-token", "dp.pt. dp.st. dp.sa. dp.ct.", dotted, 40, 0},
	{"dropbox-token", "sl.", dotted, 130, 0},
	{"duffel-token", "duffel_live_ duffel_test_", urlSafe, 40, 0},
	{"dynatrace-token", "dt0c01. dt0s01.", dotted, 80, 0},
	{"e2b-key", "e2b_ sk_e2b_", hexDigit, 32, 0},
	{"easypost-key", "EZAK EZTK", alnum, 54, 54},
	{"facebook-token", "EAAB EAAC EAAD EAAE EAAF EAAG EAAM", alnum, 80, 0},
	{"figma-token", "figd_", urlSafe, 38, 0},
	{"flutterwave-key", "FLWSECK- FLWSECK_TEST-", urlSafe, 12, 0},
	{"fly-token", "fo1_ fm1a_ fm1r_ fm2_", base64Any, 43, 0},
	{"frameio-token", "fio-u-", urlSafe, 60, 0},
	{"github-token", "ghp_ gho_ ghu_ ghs_ ghr_", alnum, 30, 0}, // the last six of 36 are only a checksum
	{"github-token", "github_pat_", urlSafe, 60, 0},
	{"gitlab-token", "glpat- gldt- glrt- glptt- glcbt- glft- glffct- glimt- glagent- gloas- glsoat- GR1348941", dotted, 20, 0},
	{"google-api-key", "AIza", urlSafe, 35, 35},
	{"google-oauth-secret", "GOCSPX-", urlSafe, 24, 0},
	{"google-oauth-token", "ya29. 1//0", dotted, 30, 0},
	{"grafana-token", "glc_ glsa_ eyJrIjoi", base64Any, 32, 0},
	{"groq-key", "gsk_", alnum, 48, 0},
	{"harness-key", "pat. sat.", dotted, 68, 69},
	{"heroku-key", "HRKU-", urlSafe, 36, 0},
	{"hubspot-token", "pat-na1- pat-eu1-", urlSafe, 36, 0},
	{"huggingface-token", "hf_ api_org_", alnum, 34, 40},
	{"infracost-key", "ico-", alnum, 32, 32},
	{"intra42-secret", "s-s4t2ud- s-s4t2af-", hexDigit, 64, 0},
	{"langsmith-key", "lsv2_pt_ lsv2_sk_", urlSafe, 32, 0},
	{"linear-key", "lin_api_ lin_oauth_", alnum, 40, 0},
	{"mailgun-key", "key-", alnum, 32, 32},
	{"mapbox-token", "sk.eyJ", dotted, 60, 0},
	{"netlify-token", "nfp_", alnum, 36, 0},
	{"newrelic-key", "NRAK- NRII- NRAA-", urlSafe, 27, 0},
	{"notion-token", "ntn_ secret_", alnum, 43, 50},
	{"npm-token", "npm_", alnum, 36, 0},
	{"nuget-key", "oy2", alnum, 43, 43},
	{"nvidia-key", "nvapi-", urlSafe, 60, 0},
	{"octopus-key", "API-", capitals, 26, 32},
	{"openai-key", "sk-proj- sk-svcacct- sk-admin-", urlSafe, 24, 0},
	{"openrouter-key", "sk-or-v1-", hexDigit, 64, 0},
	{"openshift-token", "sha256~", urlSafe, 43, 43},
	{"perplexity-key", "pplx-", alnum, 40, 0},
	{"pinecone-key", "pcsk_", urlSafe, 50, 0},
	{"plaid-token", "access-production- access-development- access-sandbox-", urlSafe, 36, 36},
	{"planetscale-token", "pscale_tkn_ pscale_pw_ pscale_oauth_", dotted, 32, 0},
	{"postman-key", "PMAK-", urlSafe, 59, 0},
	{"prefect-key", "pnu_ pnb_", alnum, 36, 0},
	{"pulumi-token", "pul-", hexDigit, 40, 0},
	{"pypi-token", "pypi-AgE", urlSafe, 50, 0},
	{"readme-key", "rdme_", alnum, 70, 0},
	{"replicate-token", "r8_", alnum, 37, 37},
	{"rubygems-key", "rubygems_", hexDigit, 48, 0},
	{"scalingo-token", "tk-us-", urlSafe, 48, 0},
	{"sendgrid-key", "SG.", dotted, 60, 70},
	{"sentry-token", "sntrys_ sntryu_", token68, 64, 0},
	{"settlemint-token", "sm_aat_ sm_pat_ sm_sat_", alnum, 16, 0},
	{"shippo-token", "shippo_live_ shippo_test_", hexDigit, 40, 0},
	{"shopify-token", "shpat_ shpca_ shppa_ shpss_", hexDigit, 32, 0},
	{"slack-token", "xoxa- xoxb- xoxc- xoxe- xoxo- xoxp- xoxr- xoxs- xapp-", urlSafe, 24, 0},
	{"sonar-token", "squ_ sqp_ sqa_", hexDigit, 40, 0},
	{"sourcegraph-token", "sgp_", urlSafe, 40, 0},
	{"square-token", "sq0atp- sq0csp-", urlSafe, 22, 0},
	{"square-token", "EAAA", urlSafe, 60, 60},
	{"stripe-key", "sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ rk_prod_ whsec_", alnum, 24, 0},
	{"supabase-key", "sbp_ sb_secret_", urlSafe, 30, 0},
	{"tailscale-key", "tskey-", urlSafe, 24, 0},
	{"tavily-key", "tvly-", urlSafe, 30, 0},
	{"terraform-token", "atlasv1.", urlSafe, 60, 0},
	{"twilio-key", "SK0 SK1 SK2 SK3 SK4 SK5 SK6 SK7 SK8 SK9 SKa SKb SKc SKd SKe SKf", hexDigit, 31, 31},
	{"typeform-token", "tfp_", dotted, 50, 0},
	{"vault-token", "hvs. hvb. hvr.", urlSafe, 24, 0},
	{"webhook", "hooks.slack.com/services/ hooks.slack.com/workflows/ hooks.slack.com/triggers/ discord.com/api/webhooks/", base64Any, 40, 0},
	{"webhook", "webhook.office.com/webhookb2/", password, 100, 0},
	{"xai-key", "xai-", alnum, 70, 0},
	{"yandex-key", "AQVN", urlSafe, 35, 38},
	{"yandex-token", "t1.", dotted, 100, 0},
}

// wordPrefixes are those that ordinary names have too.
const wordPrefixes = " sk- key- API- A3- secret_ ico- pul- pat. sat. sl. t1. SG. v1.0- "

func addTokens(x *index) {
	for n := range tokenFormats {
		format := &tokenFormats[n]
		for prefix := range strings.SplitSeq(format.prefixes, " ") {
			addWithBase64(x, prefix, format.detect)
		}
	}
	x.add("pat", credentialWord, airtableToken)
	addWithBase64(x, "eyJ", webToken)
	addWithBase64(x, pemStart, privateKey)
}

func (f *tokenFormat) detect(c *cursor, i int, prefix string) match {
	// Within base64, a short prefix of letters comes up by chance.
	if last := c.before(i); (last == '+' || last == '/') && base64Std.tail(c.behind(i)) > 40 || !c.has(i, prefix) {
		return match{}
	}
	// A word such as "key-" is the middle of many names, and a bare prefix that of some base64 for URLs.
	if oneOf(c.before(i), "-_.") && alnum.has(c.before(i-1)) &&
		(listed(prefix, wordPrefixes) || alnum.head([]byte(prefix)) == len(prefix) && urlSafe.tail(c.behind(i)) > 40) {
		return match{}
	}
	c.protect(i, len(prefix)+f.least/5)
	body, limit := i+len(prefix), longestToken
	if f.most > 0 {
		limit = f.most + 1
	}
	end := c.run(body, f.body, limit)
	if c.starved || end-body < f.least || f.most > 0 && (end-body > f.most || alnum.has(c.at(end))) {
		return match{}
	}
	text := c.text[body:end]
	if isPlaceholder(text) || variety(text) < min(len(text)/4+1, 8) || !hasLetter(text) {
		return match{}
	}
	if !listed(prefix, surePrefixes) && (isWordy(text) || isMadeUp(text)) {
		return match{}
	}
	if c.text[end-1] == '.' {
		end--
	}
	return match{f.rule, i, end}
}

func hasLetter(text []byte) bool {
	m := mixtureOf(text)
	return m.lower+m.upper > 0
}

// airtableToken is not in the table, since words such as "path" would then be held until they end.
func airtableToken(c *cursor, i int, prefix string) match {
	const idLength, keyLength = 14, 64
	dot := i + len(prefix) + idLength
	if !c.has(i, prefix) || c.run(i+len(prefix), alnum, idLength) != dot || c.at(dot) != '.' {
		return match{}
	}
	c.protect(i, dot-i+4)
	if end := c.run(dot+1, hexDigit, keyLength+1); end == dot+1+keyLength && isRandom(c.text[dot+1:end]) {
		return match{"airtable-token", i, end}
	}
	return match{}
}

// shortestSignature is half of the shortest that the standard allows, since a token may be cut short.
const shortestSignature = 21

// webToken finds a signed or encrypted JSON web token.
func webToken(c *cursor, i int, prefix string) match {
	if !c.has(i, prefix) || c.before(i) == '-' {
		return match{}
	}
	c.protect(i, 16)
	end := c.run(i, dotted, longestToken)
	if c.starved {
		return match{}
	}
	header, rest, _ := bytes.Cut(c.text[i:end], []byte("."))
	if dot := bytes.IndexByte(rest, '.'); len(header) < 16 || dot < 0 || len(rest) < 24 || len(rest)-dot <= shortestSignature || isPlaceholder(rest[dot:]) || isMadeUp(rest[dot:]) {
		return match{}
	}
	if decoded, _ := base64.RawURLEncoding.AppendDecode(nil, header[:min(len(header), 256)]); len(header) < 256 && !bytes.Contains(decoded, []byte(`"alg"`)) {
		return match{}
	}
	return match{"json-web-token", i, end}
}

// addWithBase64 adds a detector, and another for base64 that starts with what the first finds.
func addWithBase64(x *index, prefix string, detect func(*cursor, int, string) match) {
	x.add(prefix, credentialWord, detect)
	encoded := base64.RawStdEncoding.EncodeToString([]byte(prefix))[:len(prefix)*8/6]
	x.add(encoded, credentialWord, func(c *cursor, i int, encoded string) match {
		if last := c.before(i); last == '+' || last == '/' || !c.has(i, encoded) {
			return match{}
		}
		c.protect(i, len(encoded)+4)
		end := c.run(i, base64Std, longestToken)
		if c.starved {
			return match{}
		}
		decoded, _ := base64.RawStdEncoding.AppendDecode(nil, bytes.TrimRight(c.text[i:min(end, i+1024)], "="))
		if m := detect(&cursor{window: window{text: decoded, last: true}}, 0, prefix); m.rule != "" {
			return match{m.rule, i, end}
		}
		// Passing over it keeps a flood from being decoded again and again.
		return match{end: i + base64Any.head(c.text[i:end])}
	})
}
