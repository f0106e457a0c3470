package guard

import (
	"bytes"
	"strings"

	"golang.org/x/net/publicsuffix"
)

// localStart returns the start of what could be the first part of an e-mail address, if that went on at i.
func localStart(c *cursor, i int) int {
	const longest = 64
	start := i - localPart.tail(c.text[max(0, i-longest-1):i])
	if i-start > longest {
		return i
	}
	if dots := bytes.LastIndex(c.text[start:i], []byte("..")); dots >= 0 {
		start += dots + 2
	}
	for start < i && (!alnum.has(c.text[start]) || c.before(start) == '\\' && oneOf(c.text[start], "nrt")) {
		start++
	}
	if start < i && c.before(start) == '[' && c.before(start-1) == 0x1b || c.before(start) == ';' && digit.has(c.before(start-1)) {
		if m := start + digit.head(c.text[start:i]); m < i && c.text[m] == 'm' {
			start = m + 1 // after a colour code
		}
	}
	return start
}

func email(c *cursor, sign int) match {
	start := localStart(c, sign)
	if start == sign || string(c.text[start:sign]) == "git" {
		return match{}
	}
	// In a URL it is a user or a password.
	if behind := c.behind(sign); bytes.HasSuffix(bytes.TrimRightFunc(behind, func(r rune) bool { return r == ':' || r < 0x80 && userInfo.has(byte(r)) }), []byte("//")) {
		return match{}
	}
	c.protect(start, sign-start+1)
	end := c.run(sign+1, dotted, 128)
	domain := bytes.TrimRight(c.text[sign+1:end], ".-_")
	dot := bytes.LastIndexByte(domain, '.')
	// With a colon and a path it is a shell's prompt, or a place to copy to.
	if c.starved || dot < 1 || c.at(end) == ':' && oneOf(c.at(end+1), "~/") {
		return match{}
	}
	top := strings.ToLower(string(domain[dot+1:]))
	if _, exists := publicsuffix.PublicSuffix("a." + top); !exists && !listed(top, " example test internal local corp ") {
		return match{}
	}
	return match{"email", start, sign + 1 + len(domain)}
}
