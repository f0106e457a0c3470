package guard

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math"
	"math/bits"
	"sync"
)

// anchors is a set of reasons to look closely at a place.
type anchors uint16

const (
	// These two come first, so that they fit in a byte.
	credentialWord anchors = 1 << iota
	injectionWord
	equalsSign
	colonSign
	colonAfterDigit
	comma
	threeDigits
	phoneSign
	countryCode
	emailSign
	invisible

	keywords  = credentialWord | injectionWord
	separator = equalsSign | colonSign | colonAfterDigit | comma
	number    = threeDigits | phoneSign
)

// anchorsAround says which anchors b allows, as the byte before a place and as each of its first three.
func anchorsAround(b byte) (around [4]anchors) {
	allow := func(anchor anchors, conditions ...bool) {
		for position := range around {
			if position >= len(conditions) || conditions[position] {
				around[position] |= anchor
			}
		}
	}
	isDigit, isQuote := digit.has(b), b == '"' || b == '\''
	endsEscape := !alnum.has(b) || oneOf(b, "nrtm")
	endsName := letter.has(b) || isQuote || oneOf(b, " \t]")
	allow(keywords, endsEscape || oneOf(b, "02AD"), false, false, false) // the ends of %20, %22, %3A and %3D; add opens the rest
	allow(equalsSign, endsName || isDigit, b == '=')
	allow(colonSign, endsName, b == ':' || b == '>')
	allow(colonAfterDigit, isDigit, b == ':', !isDigit)
	allow(comma, isQuote, b == ',', isQuote || b == ' ')
	allow(threeDigits, endsEscape && !oneOf(b, "._-"), isDigit, isDigit, isDigit)
	allow(phoneSign, endsEscape, b == '+' || b == '(', isDigit)
	allow(countryCode, endsEscape, isUpper(b), isUpper(b), isDigit)
	allow(emailSign, localPart.has(b), b == '@', alnum.has(b))
	allow(invisible, true, b == 0xe2 || b == 0xef || b == 0xf3, oneOf(b, "\x80\x81\xa0\xb8\xbb"))
	return around
}

// keyword calls a detector wherever a word starts with text, which has at least three bytes.
type keyword struct {
	text   string
	anchor anchors
	detect func(c *cursor, i int, text string) match
	// next is the number of the next keyword with the same hash. Numbers start at one.
	next uint16
	// head is up to eight first bytes with their case folded, and mask covers as many as are literal.
	head, mask uint64
}

const keywordBits, fourBits = 13, 15

// folded makes eight bytes the same whatever their case.
const folded = 0x2020202020202020

// index is the filter that every byte goes through.
type index struct {
	// barred has the opposite of anchorsAround each byte, 16 bits apiece, for a shift-or search.
	barred [256]uint64
	// plain is barred for text with no escapes, where no word starts after a letter or digit.
	plain [256]uint64
	// present are the anchors of the keywords that may start with four bytes, by hashFour.
	present [1 << fourBits]uint8
	// chains has the number of a keyword for each hashStart.
	chains   [1 << keywordBits]uint16
	keywords []keyword
	// byFirst lists the keywords by their first byte, for the end of a chunk.
	byFirst [256][]uint16
}

// hashStart hashes the first three of four bytes, whatever their case.
func hashStart(four uint32) uint32 {
	return (four | 0x202020) * 0x3779b100 >> (32 - keywordBits)
}

// hashFour hashes four bytes whatever their case, and only five bits of the last.
func hashFour(four uint32) uint32 {
	return (four | 0xe0202020) * 0x9e3779b1 >> (32 - fourBits)
}

// absent returns the keyword anchors that text's first four bytes rule out.
func (x *index) absent(text []byte) anchors {
	return anchors(x.present[hashFour(binary.LittleEndian.Uint32(text))]) ^ keywords
}

func firstThree[T string | []byte](text T) uint32 {
	return uint32(text[0]) | uint32(text[1])<<8 | uint32(text[2])<<16
}

var sharedIndex = sync.OnceValue(newIndex)

func newIndex() *index {
	x := &index{keywords: make([]keyword, 0, 768)}
	for b := range x.barred {
		for position, allowed := range anchorsAround(byte(b)) {
			x.barred[b] |= uint64(^allowed) << (16 * position)
		}
	}
	addTokens(x)
	addCredentialWords(x)
	addPhrases(x)
	x.plain = x.barred
	for b := range x.plain {
		if alnum.has(byte(b)) {
			x.plain[b] |= uint64(keywords | number | countryCode)
		}
	}
	return x
}

func (x *index) add(text string, anchor anchors, detect func(c *cursor, i int, text string) match) {
	hash, first := hashStart(firstThree(text)), toLower(text[0])
	k := keyword{text: text, anchor: anchor, detect: detect, next: x.chains[hash]}
	// In a phrase, a gap or a sign stands for several bytes.
	literal := 0
	for ; literal < min(len(text), 8) && (literal < 3 || anchor != injectionWord || !oneOf(text[literal], " _^'")); literal++ {
		k.head |= uint64(text[literal]|0x20) << (8 * literal)
		k.mask |= 0xff << (8 * literal)
	}
	x.keywords = append(x.keywords, k)
	if literal > 3 {
		x.present[hashFour(firstThree(text)|uint32(text[3])<<24)] |= uint8(anchor)
	} else {
		for fourth := range uint32(32) {
			x.present[hashFour(firstThree(text)|fourth<<24)] |= uint8(anchor)
		}
	}
	for n, b := range []byte(text[:3]) {
		x.barred[b] &^= uint64(anchor) << (16 * (n + 1))
		if isLower(b) {
			x.barred[b-'a'+'A'] &^= uint64(anchor) << (16 * (n + 1))
		}
	}
	x.chains[hash] = uint16(len(x.keywords))
	x.byFirst[first] = append(x.byFirst[first], x.chains[hash])
}

// allowedAt returns the anchors at i. Bytes that are still to come allow all.
func (x *index) allowedAt(text []byte, i int) anchors {
	allowed := ^anchors(x.barred[0])
	if i > 0 {
		allowed = ^anchors(x.barred[text[i-1]])
	}
	for n, b := range text[i:min(i+3, len(text))] {
		allowed &^= anchors(x.barred[b] >> (16 * (n + 1)))
	}
	if i+4 <= len(text) {
		allowed &^= x.absent(text[i:])
	}
	return allowed
}

// blockSize is how many places are sifted at once.
const blockSize = 64

// place is a distance into a block, shifted above the anchors there.
type place uint32

// tableFor returns the table that bars the most in the block at i. Most blocks have no escape in or just before them.
func (x *index) tableFor(text []byte, i int) *[256]uint64 {
	near := text[max(0, i-longestEscape):min(len(text), i+blockSize)]
	if bytes.IndexByte(near, '\\')&bytes.IndexByte(near, '%')&bytes.IndexByte(near, 0x1b) < 0 {
		return &x.plain
	}
	return &x.barred
}

// sift lists the places of a block that have a wanted anchor. It is given a byte before the block and three after.
// Hardly a branch depends on the text, since those would be most of its time.
func (x *index) sift(places *[blockSize]place, table *[256]uint64, text *[blockSize + 4]byte, wanted anchors) (count uint) {
	var state, marked uint64
	for _, b := range text[:3] {
		state = state<<16 | table[b]
	}
	unwanted := uint64(^wanted) << 48
	for n := 3; n < blockSize+3; n += 4 {
		four := (*[4]byte)(text[n:])
		mark := func(b byte) {
			state = state<<16 | table[b]
			_, some := bits.Sub64(state|unwanted, 0xffff<<48, 0)
			marked, _ = bits.Add64(marked, marked, some)
		}
		mark(four[0])
		mark(four[1])
		mark(four[2])
		mark(four[3])
	}
	for marked = bits.Reverse64(marked); marked != 0; marked &= marked - 1 {
		n := uint(bits.TrailingZeros64(marked)) % blockSize
		barred := table[text[n]] | table[text[n+1]]>>16 | table[text[n+2]]>>32 | table[text[n+3]]>>48
		found := wanted &^ anchors(barred) &^ x.absent(text[n+1:])
		places[count%blockSize] = place(n<<16) | place(found)
		count += (uint(found) + 0xffff) >> 16
	}
	return count
}

// each yields the places from i on that have a wanted anchor.
func (x *index) each(text []byte, i int, wanted anchors) iter.Seq2[int, anchors] {
	return func(yield func(int, anchors) bool) {
		var places [blockSize]place
		for i < len(text) {
			count, step := uint(0), blockSize
			if i > 0 && i+blockSize+3 <= len(text) {
				count = x.sift(&places, x.tableFor(text, i), (*[blockSize + 4]byte)(text[i-1:]), wanted)
			} else if rest := len(text) - i; i > 0 && rest > 12 {
				// The last three places are left out, since the zeros after them are not the text's.
				var padded [blockSize + 4]byte
				copy(padded[:], text[i-1:])
				count, step = x.sift(&places, x.tableFor(text, i), &padded, wanted), rest-3
				for count > 0 && int(places[count-1]>>16) >= step {
					count--
				}
			} else if step, places[0] = 1, place(x.allowedAt(text, i)&wanted); places[0] != 0 {
				count = 1
			}
			for _, p := range places[:count] {
				if !yield(i+int(p>>16), anchors(p)) {
					return
				}
			}
			i += step
		}
	}
}

// keywordAt tries the keywords of one anchor, the one added last first.
func (x *index) keywordAt(c *cursor, i int, anchor anchors) match {
	if i+4 > len(c.text) {
		if c.last || !c.startsWord(i) {
			return match{}
		}
		for _, n := range x.byFirst[toLower(c.text[i])] {
			if k := &x.keywords[n-1]; k.anchor == anchor && !c.starved {
				k.detect(c, i, k.text)
			}
		}
		return match{}
	}
	head, known := uint64(binary.LittleEndian.Uint32(c.text[i:])), uint64(firstFour)
	if i+8 <= len(c.text) {
		head, known = binary.LittleEndian.Uint64(c.text[i:]), math.MaxUint64
	}
	for n := x.chains[hashStart(firstThree(c.text[i:]))]; n != 0; n = x.keywords[n-1].next {
		if k := &x.keywords[n-1]; ((head|folded)^k.head)&k.mask&known == 0 && k.anchor == anchor && c.startsWord(i) {
			if m := k.detect(c, i, k.text); m.end > 0 || c.starved {
				return m
			}
			c.begin(i)
		}
	}
	return match{}
}
