// Package match compares text in the ways that rules depend on.
package match

import "strings"

// Stars reports whether text fits a pattern that was split at its stars, each of which stands for any text.
func Stars(parts []string, text string) bool {
	rest, ok := strings.CutPrefix(text, parts[0])
	last := len(parts) - 1
	if !ok || last == 0 {
		return ok && rest == ""
	}
	for _, part := range parts[1:last] {
		if _, rest, ok = strings.Cut(rest, part); !ok {
			return false
		}
	}
	return strings.HasSuffix(rest, parts[last])
}

// LowerASCII lowers only A to Z, since Unicode's folding would make some other names equal to a known one.
func LowerASCII(text string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, text)
}
