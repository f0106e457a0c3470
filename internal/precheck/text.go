package precheck

import (
	"encoding/base64"
	"encoding/hex"
	"strconv"
	"strings"
	"unicode/utf8"
)

// What is known of a value is a string, in which private-use characters stand
// for the pieces that only a run would give. They travel with it through
// concatenation and into the next language's parser, which takes them for letters.
const (
	unknown    = "\uE000"
	downloaded = "\uE001"
	// received came from a raw connection.
	received = "\uE002"
	// unpacked came out of a decoder whose input is not known, or not followed.
	unpacked = "\uE003"
	// shellOutput comes from a shell that takes its commands from its input.
	shellOutput = "\uE004"
	// nextField parts the elements of a shell array.
	nextField = "\uE005"

	// Unknown values that can be told apart, such as two temporary files, are numbered from here.
	firstNumbered, lastNumbered = 0xF0000, 0x10FFFD
)

func isPlaceholder(r rune) bool { return r >= 0xE000 && r <= 0xE005 || r >= firstNumbered }

func isKnown(text string) bool { return !strings.ContainsFunc(text, isPlaceholder) }

// originOf returns what is left of texts after a step that is not followed.
func originOf(texts ...string) string {
	for _, origin := range [...]string{received, downloaded, shellOutput} {
		for _, text := range texts {
			if strings.Contains(text, origin) {
				return origin
			}
		}
	}
	return unknown
}

// shown returns the start of a text for a message.
func shown(text string) string {
	const most = 80
	var out []rune
	for _, r := range text {
		if len(out) == most {
			return string(out) + "…"
		}
		if isPlaceholder(r) {
			r = '…'
		}
		out = append(out, r)
	}
	return string(out)
}

// unpack is what comes of a decoder that is not followed.
func unpack(text string) string {
	if origin := originOf(text); origin != unknown {
		return origin
	}
	return unpacked
}

func decodeBase64(text string) string {
	plain := strings.Map(func(r rune) rune {
		switch r {
		case '-':
			return '+'
		case '_':
			return '/'
		case '=', ' ':
			return -1
		}
		return r
	}, text)
	if decoded, err := base64.RawStdEncoding.DecodeString(plain); err == nil && utf8.Valid(decoded) {
		return string(decoded)
	}
	return unpack(text)
}

func decodeHex(text string) string {
	if decoded, err := hex.DecodeString(strings.Join(strings.Fields(text), "")); err == nil && utf8.Valid(decoded) {
		return string(decoded)
	}
	return unpack(text)
}

// unescape resolves the backslashes that the three languages share, and keeps the rest.
func unescape(text string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, `\`)
		out.WriteString(before)
		switch {
		case !found || after == "":
			return out.String()
		case after[0] == '\n':
			text = after[1:]
		case strings.IndexByte("'\"`", after[0]) >= 0:
			out.WriteByte(after[0])
			text = after[1:]
		default:
			r, _, rest, err := strconv.UnquoteChar(text[len(before):], 0)
			if err != nil {
				r, rest = '\\', after
			}
			out.WriteRune(r)
			text = rest
		}
	}
}

// among reports whether word is in a list that spaces part. Such lists cost nothing at start-up.
func among(word, list string) bool {
	for known := range strings.SplitSeq(list, " ") {
		if known == word {
			return true
		}
	}
	return false
}

func containsAny(text string, pieces ...string) bool {
	for _, piece := range pieces {
		if strings.Contains(text, piece) {
			return true
		}
	}
	return false
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(text, prefix) {
			return true
		}
	}
	return false
}
