package store

import (
	"encoding/hex"
	"strings"
	"unicode/utf8"
)

// PostgreSQL's text holds neither NUL nor invalid UTF-8, which SQLite keeps, and which a build's output or
// a name in a URL may have. Each such byte is stored as escapeMark and two hex digits, as are the mark's own.
// The mark is one of the code points that Unicode keeps for a program's internal use.
const escapeMark = "\ufdd0"

func escapeText(text string) string {
	if utf8.ValidString(text) && !strings.Contains(text, "\x00") && !strings.Contains(text, escapeMark) {
		return text
	}
	var escaped []byte
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if r == 0 || r == utf8.RuneError && size == 1 || text[:size] == escapeMark {
			escaped, size = hex.AppendEncode(append(escaped, escapeMark...), []byte{text[0]}), 1
		} else {
			escaped = append(escaped, text[:size]...)
		}
		text = text[size:]
	}
	return string(escaped)
}

func unescapeText(stored string) string {
	if !strings.Contains(stored, escapeMark) {
		return stored
	}
	var text []byte
	for {
		before, after, found := strings.Cut(stored, escapeMark)
		if text = append(text, before...); !found {
			return string(text)
		}
		if b, _ := hex.DecodeString(after[:min(2, len(after))]); len(b) == 1 {
			text, stored = append(text, b[0]), after[2:]
		} else { // something else wrote it
			text, stored = append(text, escapeMark...), after
		}
	}
}
