package guard

import (
	"math"
	"strings"
)

// class is a set of bytes.
type class uint8

const (
	digit class = iota
	letter
	alnum
	hexDigit
	capitals  // with digits
	urlSafe   // base64 for URLs
	dotted    // urlSafe and full stops
	base64Std // with its padding
	base64Any // both alphabets
	token68   // what an HTTP credential is made of
	password  // all but spaces, quotes and the like
	userInfo  // of a URL
	localPart // of an e-mail address
	pemBody
	pemQuoted // pemBody as strings in a program
	sentence
	classCount
)

// classBits has a bit for each class that a byte is in.
var classBits = func() (bits [256]uint16) {
	const digits, upper, lower = "0123456789", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz"
	const plain = digits + upper + lower
	for c, members := range [classCount]string{
		digit: digits, letter: upper + lower, alnum: plain, hexDigit: digits + "abcdefABCDEF", capitals: digits + upper,
		urlSafe: plain + "-_", dotted: plain + "-_.", base64Std: plain + "+/=", base64Any: plain + "+/-_",
		token68: plain + "-_.~+/=%", password: plain + "!#$%&()*+,-./:;=?@[]^_{|}~", userInfo: plain + "!$%&()*+,-.;=^_~",
		localPart: plain + "-_.+", pemBody: plain + "+/= \t\r\n\\", pemQuoted: plain + "+/= \t\r\n\\\"',#",
		sentence: plain + " \t!#$%&'()*+,-./:;=?@[]^_`{|}~",
	} {
		for _, b := range []byte(members) {
			bits[b] |= 1 << c
		}
	}
	for b := 0x80; b < len(bits); b++ {
		bits[b] |= 1<<password | 1<<sentence
	}
	return bits
}()

func (c class) has(b byte) bool { return classBits[b]>>(c&15)&1 != 0 }

// head counts the bytes of the class that text starts with.
func (c class) head(text []byte) (n int) {
	for n < len(text) && c.has(text[n]) {
		n++
	}
	return n
}

// tail counts the bytes of the class that text ends with.
func (c class) tail(text []byte) (n int) {
	for n < len(text) && c.has(text[len(text)-1-n]) {
		n++
	}
	return n
}

func isLower(b byte) bool { return b-'a' < 26 }
func isUpper(b byte) bool { return b-'A' < 26 }

func toLower(b byte) byte {
	if isUpper(b) {
		return b | 0x20
	}
	return b
}

// oneOf is for short sets, where it is quicker than a call.
func oneOf(b byte, set string) bool {
	for i := range len(set) {
		if set[i] == b {
			return true
		}
	}
	return false
}

// listed reports whether word is in a list that has a space around each entry.
func listed(word, list string) bool { return strings.Contains(list, " "+word+" ") }

// cursor is how a detector reads. Detectors are written as if the text were whole:
// past its end they read zeros, and the cursor notes that their answer does not count yet.
// So a detector must read no further than it needs to, or it holds text back.
type cursor struct {
	window
	// starved says that a byte was asked for which is still to come.
	starved bool
	// hold is where the finding may start. The text up to harmless gives nothing away.
	hold, harmless int
	// runs remembers the last run of each class, so that floods and small chunks cost no second reading.
	runs          [classCount]struct{ from, to int64 }
	withoutKeyEnd struct{ from, to int64 }
	// names are some that have been judged.
	names [31]struct {
		name   string
		naming naming
	}
}

// match is a detector's answer. An end without a rule is harmless text to be passed over.
type match struct {
	rule       string
	start, end int
}

func (c *cursor) begin(i int) { c.starved, c.hold, c.harmless = false, i, math.MaxInt }

func (c *cursor) at(i int) byte {
	if i < len(c.text) {
		return c.text[i]
	}
	c.starved = !c.last
	return 0
}

func (c *cursor) before(i int) byte {
	if i <= 0 {
		return 0
	}
	return c.text[i-1]
}

// protect says that the finding would start at start, and how many of its bytes a silence may release.
func (c *cursor) protect(start, harmless int) {
	if !c.starved || start >= len(c.text) {
		c.hold, c.harmless = start, start+harmless
	}
}

// run returns the end of the run of a class that starts at i, cut at limit bytes.
func (c *cursor) run(i int, of class, limit int) int {
	known, from, end := &c.runs[of], c.base+int64(i), i
	if known.from <= from && from <= known.to {
		end = int(known.to - c.base)
	} else {
		known.from = from
	}
	if stop := min(i+limit, len(c.text)); end < stop {
		end += of.head(c.text[end:stop])
	}
	if known.to = c.base + int64(end); end >= i+limit {
		return i + limit
	}
	c.at(end)
	return end
}

// has reports whether literal is at i.
func (c *cursor) has(i int, literal string) bool {
	for n := range len(literal) {
		if c.at(i+n) != literal[n] {
			return false
		}
	}
	return true
}

// hasFolded is has for a literal in lower case, and a text in any.
func (c *cursor) hasFolded(i int, literal string) bool {
	for n := range len(literal) {
		if toLower(c.at(i+n)) != literal[n] {
			return false
		}
	}
	return true
}

// skip passes over up to limit bytes of a set.
func (c *cursor) skip(i int, set string, limit int) int {
	for ; limit > 0 && oneOf(c.at(i), set); limit-- {
		i++
	}
	return i
}

const longestEscape = 24

// startsWord reports whether a word starts at i. An escape such as \n, %20 or a
// terminal's colour code ends in a letter or digit, and is no part of the word after it.
func (c *cursor) startsWord(i int) bool {
	last := c.before(i)
	switch {
	case !alnum.has(last):
		return last != '\\' || !oneOf(c.text[i], "nrtu")
	case c.before(i-1) == '\\':
		return oneOf(last, "nrt")
	case last == 'm':
		return len(trimColour(c.text[max(0, i-longestEscape):i])) < min(i, longestEscape)
	}
	return c.before(i-2) == '%' && oneOf(c.before(i-1), "023") && hexDigit.has(last)
}

// trimColour takes a colour code off the end of text.
func trimColour(text []byte) []byte {
	i := len(text) - 1
	if i < 0 || text[i] != 'm' {
		return text
	}
	for i > 0 && (digit.has(text[i-1]) || text[i-1] == ';') {
		i--
	}
	if i >= 2 && text[i-1] == '[' && text[i-2] == 0x1b {
		return text[:i-2]
	}
	return text
}
