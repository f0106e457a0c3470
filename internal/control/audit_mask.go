package control

import (
	"io"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/guard"
)

const (
	keyPrefix   = "e2b_"
	keyDigits   = 40
	tokenDigits = 64
	// leastCustomKey keeps a key such as "x" from blotting out the log.
	leastCustomKey = 8
	// maxCheckedBody is the size past which a body is not searched for what its digest could confirm.
	maxCheckedBody = 1 << 20
)

var credentialAtEnd = regexp.MustCompile(`(key[0-9a-f]{12}|(admin|agent|operator)\.[0-9]{13}|session-[0-9a-f]{24})\.$`)

type customKey struct{ secret atomic.Pointer[string] }

// keep notes a key that the form of Caisson's own would not find.
func (k *customKey) keep(secret string) {
	if len(secret) >= leastCustomKey && maskHex(secret, nil) == secret {
		k.secret.Store(&secret)
	}
}

// auditMask hides a team's stored secrets, all credentials, and Caisson's own keys and tokens.
func (c *Control) auditMask(team string) audit.Mask { return c.maskWith(c.scrubber(team)) }

func (c *Control) maskWith(scrubber *guard.Guard) audit.Mask {
	custom := c.evidence.customKey.secret.Load()
	isToken := func(digits string) bool {
		_, own := c.evidence.own.Load(digits)
		return own
	}
	return func(text string) string {
		if custom != nil {
			text = strings.ReplaceAll(text, *custom, "[masked: credential caisson-key]")
		}
		text = maskHex(text, isToken)
		if masked, findings := scrubber.Text([]byte(text)); len(findings) > 0 {
			return string(masked)
		}
		return text
	}
}

// maskHex hides the runs of hex digits that are API keys, or end in a token.
func maskHex(text string, isToken func(string) bool) string {
	var masked strings.Builder
	copied, run := 0, 0
	for i := range len(text) {
		if b := text[i]; (b < '0' || b > '9') && (b < 'a' || b > 'f') {
			run = 0
			continue
		}
		run++
		end, name, size := i+1, "", 0
		switch {
		case run == keyDigits && strings.HasSuffix(text[copied:end-run], keyPrefix):
			name, size = "key", len(keyPrefix)+keyDigits
		// A percent escape or a backslash's may lend a token a digit or two.
		case run >= tokenDigits && run <= tokenDigits+4 && isToken != nil && isToken(text[end-tokenDigits:end]):
			name, size = "token", tokenDigits
		// A volume's token may be one that another front has given out.
		case run == tokenDigits && isToken != nil && strings.HasSuffix(text[:end-run], ".") && credentialAtEnd.MatchString(text[max(end-run-40, 0):end-run]):
			name, size = "token", tokenDigits
		default:
			continue
		}
		masked.WriteString(text[copied:end-size] + "[masked: credential caisson-" + name + "]")
		copied, run = end, 0
	}
	if copied == 0 {
		return text
	}
	return masked.String() + text[copied:]
}

// digestUnlessSecret withholds the digest of a body with a credential in it, which a guess could be tested against.
func (c *Control) digestUnlessSecret(team, digest string, body *io.SectionReader) string {
	if digest == "" || body.Size() > maxCheckedBody {
		return digest
	}
	content, err := io.ReadAll(io.NewSectionReader(body, 0, body.Size()))
	if text := string(content); err != nil || c.auditMask(team)(text) != text {
		return "[masked: it holds a credential]"
	}
	return digest
}
