package config

import (
	"cmp"
	"encoding/json/jsontext"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/caisson-sandbox/caisson/internal/guard"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
	"github.com/caisson-sandbox/caisson/internal/words"
)

const (
	leftOut = "(credential)"
	// shortestCredential keeps a word such as "true" from being masked wherever it stands.
	shortestCredential = 8
)

// These are patterns, since a URL that has a variable in it does not parse.
var (
	urlLogin    = regexp.MustCompile(`://([^/\s:@]*):([^/\s]+)@`)
	queryField  = regexp.MustCompile(`(?:^|[?&; ])([\w.-]+)=([^&;\s]+)`)
	jsonField   = regexp.MustCompile(`"([\w.-]+)"\s*:\s*"((?:[^"\\]|\\.)+)"`)
	pathSegment = regexp.MustCompile(`(/)([^/?]+)`)
	withDefault = regexp.MustCompile(`\$\{([^}]*?):-([^}]+)`)
)

// replaceValues takes a pattern whose two groups are a name and a value.
func replaceValues(pattern *regexp.Regexp, text string, replace func(name, value string) string) string {
	var out strings.Builder
	copied := 0
	for _, at := range pattern.FindAllStringSubmatchIndex(text, -1) {
		if value := text[at[4]:at[5]]; !strings.Contains(value, leftOut) {
			out.WriteString(text[copied:at[4]] + replace(text[at[2]:at[3]], value))
			copied = at[5]
		}
	}
	return out.String() + text[copied:]
}

// replaceDetected replaces what the guard finds, but for a URL's password that is the same as its user.
func replaceDetected(detector *guard.Guard, text string, replace func(found string) string) string {
	_, findings := detector.Text([]byte(text))
	slices.SortFunc(findings, func(a, b guard.Finding) int { return cmp.Compare(b.Start, a.Start) })
	var pieces []string // the last first
	unchanged := int64(len(text))
	for _, f := range findings {
		end := min(f.End, unchanged)
		before, found := text[:f.Start], text[f.Start:end]
		if found != "" && !strings.Contains(found, leftOut) && !strings.HasSuffix(before, "://"+found+":") {
			pieces, unchanged = append(pieces, text[end:unchanged], replace(found)), f.Start
		}
	}
	slices.Reverse(pieces)
	return text[:unchanged] + strings.Join(pieces, "")
}

// isRandom knows the keys that hosted servers have in their paths. IDs in hex have one case, and names have shorter words.
func isRandom(text string) bool {
	return !strings.ContainsAny(text, ".%$") && slices.ContainsFunc(strings.Split(text, "-"), func(word string) bool {
		return len(word) >= 24 && strings.ContainsFunc(word, unicode.IsUpper) && strings.ContainsFunc(word, unicode.IsLower) && strings.ContainsFunc(word, unicode.IsDigit)
	})
}

// IsCredentialName reports whether a variable, header, flag or field of that name usually holds a credential.
func IsCredentialName(name string) bool {
	name = strings.ToLower(name)
	parts := strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) })
	if len(parts) == 0 {
		return false
	}
	last := parts[len(parts)-1]
	return slices.Contains([]string{"pat", "pass", "pwd", "auth"}, last) || last == "key" && len(parts) > 1 ||
		slices.ContainsFunc([]string{"token", "secret", "password", "passwd", "passphrase", "apikey", "accesskey", "privatekey", "secretkey",
			"authorization", "cookie", "credential"}, func(end string) bool { return strings.HasSuffix(last, end) })
}

// eachCredential returns a configuration with each credential replaced. It finds them by their names and by their forms.
func eachCredential(config lockfile.Config, replace func(place, value string) string) lockfile.Config {
	detector := guard.New(guard.Actions{guard.Credential: guard.Record}, nil)
	scrub := func(place, name, value string) string {
		if value != "" && (IsCredentialName(name) || name == "--key" && !strings.ContainsAny(value, "./")) {
			return replace(place, value)
		}
		where := func(pattern *regexp.Regexp, isCredential func(name, value string) bool) {
			value = replaceValues(pattern, value, func(name, given string) string {
				if isCredential(name, given) {
					return replace(place, given)
				}
				return given
			})
		}
		// As in postgres:postgres, which is no secret, and would be masked in all that the server says.
		where(urlLogin, func(user, password string) bool { return password != user })
		hasURL := strings.Contains(value, "://")
		where(queryField, func(name, _ string) bool { return name == "key" && hasURL || IsCredentialName(name) })
		where(jsonField, func(name, _ string) bool { return IsCredentialName(name) })
		if place == "url" {
			where(pathSegment, func(_, segment string) bool { return isRandom(segment) })
		}
		return replaceDetected(detector, value, func(found string) string { return replace(place, found) })
	}
	scrubAll := func(place string, all map[string]string) map[string]string {
		all = maps.Clone(all)
		for name, value := range all {
			all[name] = scrub(place+name, name, value)
		}
		return all
	}
	scrubArgs := func(place string, given []string) []string {
		args := slices.Clone(given)
		for i, arg := range given {
			name, value, paired := strings.Cut(arg, "=")
			switch {
			case paired && !strings.ContainsAny(name, "/ {"):
				args[i] = name + "=" + scrub(place, name, value)
			case strings.Contains(arg, ":") && !strings.HasPrefix(arg, "{") && IsCredentialName(strings.SplitN(arg, ":", 2)[0]):
				name, value, _ = strings.Cut(arg, ":")
				args[i] = name + ":" + scrub(place, name, value)
			case i > 0 && strings.HasPrefix(given[i-1], "-") && !strings.Contains(given[i-1], "=") && !strings.HasPrefix(arg, "-"):
				args[i] = scrub(place, given[i-1], arg)
			default:
				args[i] = scrub(place, "", arg)
			}
		}
		return args
	}
	config.Args, config.Env, config.Headers = scrubArgs("args", config.Args), scrubAll("env.", config.Env), scrubAll("headers.", config.Headers)
	line, syntax := words.Split(config.Command) // it may be a whole command line
	if syntax != "" {
		line = strings.Fields(config.Command)
	}
	if scrubbed := scrubArgs("command", line); !slices.Equal(scrubbed, line) {
		config.Command = strings.Join(scrubbed, " ")
	}
	config.URL = scrub("url", "", config.URL)
	return config
}

// redact returns a configuration as it may be shown, and the places in which it has a credential and no variable.
func redact(written lockfile.Config) (_ lockfile.Config, literal []string) {
	written = eachCredential(written, func(place, value string) string {
		hide := func(_, text string) string {
			if len(text) >= shortestCredential {
				literal = append(literal, place)
			}
			return leftOut
		}
		if strings.Contains(value, "${") { // which variable it reads is pinned
			return replaceValues(withDefault, value, hide)
		}
		return hide("", value)
	})
	slices.Sort(literal)
	return written, slices.Compact(literal)
}

func credentialsOf(expanded lockfile.Config) (values []string) {
	eachCredential(expanded, func(_, value string) string {
		token := strings.TrimSpace(value)
		for _, scheme := range []string{"Bearer ", "bearer ", "Basic ", "token ", "Token "} {
			token = strings.TrimPrefix(token, scheme)
		}
		if len(token) >= shortestCredential {
			values = append(values, token)
		}
		return leftOut
	})
	slices.Sort(values)
	return slices.Compact(values)
}

// Concealer masks credentials in text and in JSON. It makes one pass, since a caller may name any text as one, the mask too.
func Concealer(credentials []string, mask string) *strings.Replacer {
	var pairs []string
	longestFirst := func(a, b string) int { return len(b) - len(a) }
	for _, value := range slices.SortedFunc(slices.Values(credentials), longestFirst) {
		if len(value) >= shortestCredential {
			quoted, _ := jsontext.AppendQuote(nil, value) // it replaces what is not UTF-8
			pairs = append(pairs, string(quoted[1:len(quoted)-1]), mask, value, mask)
		}
	}
	return strings.NewReplacer(pairs...)
}
