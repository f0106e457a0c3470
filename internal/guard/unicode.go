package guard

import (
	"bytes"
	"unicode/utf8"
)

// longestHidden is how many hidden characters make one finding. More make another.
const longestHidden = 256

// invisibleAt returns the character at i if it is one that is not drawn, or else zero.
func invisibleAt(c *cursor, i int) (r rune, size int) {
	switch first := c.at(i); {
	case first == 0xe2 && c.at(i+1)&^1 == 0x80, first == 0xef && (c.at(i+1) == 0xb8 || c.at(i+1) == 0xbb):
		c.at(i + 2)
	case first == 0xf3 && c.at(i+1) == 0xa0:
		c.at(i + 3)
	default:
		return 0, 0
	}
	r, size = utf8.DecodeRune(c.text[i:])
	if isTag(r) || isSelector(r) || isZeroWidth(r) || r >= 0x202a && r <= 0x202e || r >= 0x2066 && r <= 0x2069 {
		return r, size
	}
	return 0, 0
}

func isTag(r rune) bool      { return r >= 0xe0000 && r <= 0xe007f }
func isSelector(r rune) bool { return r >= 0xfe00 && r <= 0xfe0f || r >= 0xe0100 && r <= 0xe01ef }
func isZeroWidth(r rune) bool {
	return r >= 0x200b && r <= 0x200d || r >= 0x2060 && r <= 0x2064 || r == 0xfeff
}

// subdivisionFlag returns the end of the tags that make a black flag England's, Scotland's or Wales's.
func subdivisionFlag(c *cursor, i int) int {
	if !bytes.HasSuffix(c.behind(i), []byte("\U0001f3f4")) {
		return 0
	}
	for _, name := range [...]string{"gbeng\x7f", "gbsct\x7f", "gbwls\x7f"} {
		var tags []byte
		for _, r := range name {
			tags = utf8.AppendRune(tags, 0xe0000+r)
		}
		if c.has(i, string(tags)) {
			return i + len(tags)
		}
	}
	return 0
}

// hiddenUnicode judges a run of characters that are not drawn. One or two joiners or
// selectors are how emoji and many scripts are written.
func hiddenUnicode(c *cursor, i int) match {
	first, _ := invisibleAt(c, i)
	if first == 0 {
		return match{}
	}
	if isTag(first) {
		c.protect(i, 0)
		if end := subdivisionFlag(c, i); end > 0 {
			return match{end: end}
		}
	}
	var rule string
	end, selectors, zeroWidths := i, 0, 0
	for range longestHidden {
		r, size := invisibleAt(c, end)
		if r == 0 {
			break
		}
		switch end += size; {
		case isTag(r):
			rule = "unicode-tags"
		case r == 0x202d || r == 0x202e:
			rule = "bidi-override"
		case isSelector(r):
			// Those beyond the first sixteen choose among forms of ideographs.
			if selectors++; selectors > 2 || r > 0xfe0f && (selectors > 1 || c.before(i) < utf8.RuneSelf) {
				rule = "variation-selectors"
			}
		case isZeroWidth(r):
			if zeroWidths++; zeroWidths > 2 {
				rule = "zero-width"
			}
		}
		if rule != "" {
			c.protect(i, 0)
		}
	}
	switch {
	case rule != "":
	case isZeroWidth(first) && first != 0x200c && letter.has(c.before(i)) && letter.has(c.at(end)) && (isLower(c.text[end]) || isUpper(c.before(i))):
		rule = "zero-width" // within a Latin word, to slip it past a filter
	case (first == 0x202b || first == 0x2067) && isLatin(c, end):
		rule = "bidi-override" // right to left, with no such script to be so
	}
	return match{rule, i, end}
}

func isLatin(c *cursor, i int) bool {
	for n := range 4 {
		if b := c.at(i + n); b == 0 || b >= utf8.RuneSelf || digit.has(b) {
			return false
		}
	}
	return true
}
