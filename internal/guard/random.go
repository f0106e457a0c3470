package guard

import (
	"bytes"
	"math/bits"

	"github.com/caisson-sandbox/caisson/internal/secret"
)

// sampled is how much of a value is judged.
const sampled = 96

func sample(text []byte) []byte { return text[:min(len(text), sampled)] }

// followers lists, for each letter, the letters that often follow it in English words and in names in programs.
var followers = [26]string{
	"bcdfgiklmnprstuvwxy", "aeijlorsuy", "acehiklorstuy", "adegilorsuy", "abcdefgilmnopqrstvwxy", "aefilortuy", "aeghilnorsu",
	"aeimortuy", "abcdefglmnoprstvxz", "aeosu", "aeinsu", "adefilostuvy", "abeilmopsuy", "acdefgiklmnopstuvy",
	"abcdfgiklmnoprstuvwx", "adehiloprstuy", "lu", "acdefgiklmnoprstuvwy", "acehiklmopqstuwy", "acehilmoprstuwy",
	"abcdefgilmnprst", "aeio", "aehinors", "aceipt", "elmnopst", "aeio",
}

// isWordy reports whether most of text is words, which a random string is not.
func isWordy(text []byte) bool {
	text = sample(text)
	inWords, counted := 0, 0
	for i := 0; i < len(text); {
		if !letter.has(text[i]) {
			if digit.has(text[i]) {
				counted++
			}
			i++
			continue
		}
		// A word is in lower case after its first letter, or in capitals up to the next word's.
		end := i + 1
		if isUpper(text[i]) && end < len(text) && isUpper(text[end]) {
			for end < len(text) && isUpper(text[end]) && (end+1 == len(text) || !isLower(text[end+1])) {
				end++
			}
		} else {
			for end < len(text) && isLower(text[end]) {
				end++
			}
		}
		apart := (i == 0 || !alnum.has(text[i-1])) && (end == len(text) || !alnum.has(text[end]))
		if word := text[i:end]; apart && len(word) <= 4 && hexDigit.head(word) < len(word) || isWord(word) {
			inWords += len(word)
		}
		counted, i = counted+end-i, end
	}
	return inWords*100 >= counted*55
}

func isWord(word []byte) bool {
	odd := 0
	for i := 1; i < len(word); i++ {
		if !oneOf(toLower(word[i]), followers[toLower(word[i-1])-'a']) {
			odd++
		}
	}
	return len(word) >= 3 && odd <= (len(word)-1)/6 && hexDigit.head(word) < len(word)
}

// variety counts the different bytes.
func variety(text []byte) (count int) {
	var seen [4]uint64
	for _, b := range sample(text) {
		seen[b/64] |= 1 << (b % 64)
	}
	for _, word := range seen {
		count += bits.OnesCount64(word)
	}
	return count
}

// mixture says which sorts of characters a value has.
type mixture struct{ lower, upper, digits, symbols int }

func mixtureOf(text []byte) (m mixture) {
	for _, b := range sample(text) {
		switch {
		case isLower(b):
			m.lower++
		case isUpper(b):
			m.upper++
		case digit.has(b):
			m.digits++
		case oneOf(b, "!#$%&*+?@^~"):
			m.symbols++
		}
	}
	return m
}

// isRandom reports whether a value looks drawn by chance.
func isRandom(text []byte) bool {
	m, length := mixtureOf(text), len(sample(text))
	mixed := m.digits > 0 && m.lower+m.upper > 1 || min(m.lower, m.upper)*4 >= length && length >= 16
	return mixed && variety(text) >= min(length*2/3, 11) && !isWordy(text)
}

// isMadeUp reports whether a value counts up or down, or repeats a character, for longer than chance would.
// A's are let be, since they are zeros in base64.
func isMadeUp(text []byte) bool {
	const longestByChance = 6
	text = sample(text)
	length, step := 1, byte(0)
	for i := 1; i < len(text); i++ {
		next := toLower(text[i]) - toLower(text[i-1])
		switch {
		case next+1 > 2 || !alnum.has(text[i]) || !alnum.has(text[i-1]) || next == 0 && text[i] == 'A':
			length = 1
		case next == step:
			length++
		default:
			length, step = 2, next
		}
		if length > longestByChance {
			return true
		}
	}
	return false
}

// isPlaceholder reports whether a value only stands for a credential. A secret's handle does.
func isPlaceholder(text []byte) bool {
	var buffer [sampled]byte
	lower := buffer[:copy(buffer[:], text)]
	for i, b := range lower {
		lower[i] = toLower(b)
	}
	for _, sign := range [...]string{
		secret.HandlePrefix, "example", "xxxxx", "****", "...", "your_", "your-", "changeme", "placeholder", "redacted", "dummy", "fake",
		"sample", "change_me", "change-me", "replace", "insert", "foobar", "deadbeef", "notreal", "yourpass", "mypassword", "my_password", "mysecret", "my_secret",
		"${", "{{", "$(", "%(",
	} {
		if bytes.Contains(lower, []byte(sign)) {
			return true
		}
	}
	return false
}
