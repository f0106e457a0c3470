package guard

import (
	"encoding/binary"
	"slices"
	"sync"
)

const hashFactor = 0x9e3779b1

// anchors is a set of reasons to look closely at a place.
type anchors uint8

const (
	credentialWord anchors = 1 << iota
	separator
	number
	capital
	emailSign
	injectionWord
	invisible

	keywords = credentialWord | injectionWord
)

// patternKinds are the kinds that a patternScanner finds, and patternAnchors their anchors.
var (
	patternKinds   = [...]Kind{Credential, Personal, Injection}
	patternAnchors = [...]anchors{credentialWord | separator, number | capital | emailSign, injectionWord | invisible}
)

func anchorsOf(kind Kind) anchors {
	if k := slices.Index(patternKinds[:], kind); k >= 0 {
		return patternAnchors[k]
	}
	return 0
}

// keyword calls a detector wherever a word starts with text, which has at least three bytes.
type keyword struct {
	text   string
	anchor anchors
	detect func(c *cursor, i int, text string) match
	// next is the number of the next keyword with the same hash. Numbers start at one.
	next uint16
}

const keywordBits = 13

// index is the filter that every byte goes through.
type index struct {
	// byByte are the anchors that a byte is, and after those that may follow it.
	byByte, after [256]anchors
	byHash        [1 << keywordBits]anchors
	chains        [1 << keywordBits]uint16
	keywords      []keyword
	// byFirst lists the keywords by their first byte, for the end of a chunk.
	byFirst [256][]uint16
}

// hashStart hashes the first three of four bytes, whatever their case.
func hashStart(four uint32) uint32 {
	return (four | 0x202020) << 8 * hashFactor >> (32 - keywordBits)
}

var sharedIndex = sync.OnceValue(newIndex)

func newIndex() *index {
	x := &index{keywords: make([]keyword, 0, 512)}
	for i := range 256 {
		b := byte(i)
		switch {
		case oneOf(b, "=:,>"):
			x.byByte[b] = separator
		case digit.has(b) || b == '+' || b == '(':
			x.byByte[b] = number
		case isUpper(b):
			x.byByte[b] = capital
		case b == '@':
			x.byByte[b] = emailSign
		case b == 0xe2 || b == 0xef || b == 0xf3:
			x.byByte[b] = invisible
		}
		switch x.after[b] = separator | emailSign | invisible; {
		case !alnum.has(b) || oneOf(b, "nrtm"):
			x.after[b] |= keywords | number | capital
		case oneOf(b, "02AD"): // the ends of %20, %22, %3A and %3D
			x.after[b] |= keywords
		}
	}
	addTokens(x)
	addCredentialWords(x)
	addPhrases(x)
	return x
}

func (x *index) add(text string, anchor anchors, detect func(c *cursor, i int, text string) match) {
	hash, first := hashStart(uint32(text[0])|uint32(text[1])<<8|uint32(text[2])<<16), toLower(text[0])
	x.keywords = append(x.keywords, keyword{text, anchor, detect, x.chains[hash]})
	x.byHash[hash] |= anchor
	x.chains[hash] = uint16(len(x.keywords))
	x.byFirst[first] = append(x.byFirst[first], x.chains[hash])
}

// next returns the first place from i on that has one of the wanted anchors.
func (x *index) next(text []byte, i int, wanted anchors) (int, anchors) {
	allowed := wanted
	if i > 0 {
		allowed &= x.after[text[i-1]]
	}
	for ; i+4 <= len(text); i++ {
		four := binary.LittleEndian.Uint32(text[i : i+4])
		if found := (x.byByte[byte(four)] | x.byHash[hashStart(four)]) & allowed; found != 0 {
			return i, found
		}
		allowed = wanted & x.after[byte(four)]
	}
	for ; i < len(text); i++ {
		if found := (x.byByte[text[i]] | keywords) & allowed; found != 0 {
			return i, found
		}
		allowed = wanted & x.after[text[i]]
	}
	return i, 0
}

// keywordAt tries the keywords of one anchor, the one added last first.
func (x *index) keywordAt(c *cursor, i int, anchor anchors) match {
	if !c.startsWord(i) {
		return match{}
	}
	if i+3 > len(c.text) {
		for _, n := range x.byFirst[toLower(c.text[i])] {
			if k := &x.keywords[n-1]; k.anchor == anchor && !c.starved {
				k.detect(c, i, k.text)
			}
		}
		return match{}
	}
	for n := x.chains[hashStart(uint32(c.text[i])|uint32(c.text[i+1])<<8|uint32(c.text[i+2])<<16)]; n != 0; n = x.keywords[n-1].next {
		if k := &x.keywords[n-1]; k.anchor == anchor {
			if m := k.detect(c, i, k.text); m.end > 0 || c.starved {
				return m
			}
			c.begin(i)
		}
	}
	return match{}
}

// detect asks the detectors of one kind about a place.
func (x *index) detect(c *cursor, i int, found anchors) match {
	c.begin(i)
	switch {
	case found&separator != 0:
		return afterSeparator(x, c, i)
	case found&credentialWord != 0:
		return x.keywordAt(c, i, credentialWord)
	case found&number != 0:
		return personalNumber(c, i)
	case found&capital != 0:
		return iban(c, i)
	case found&emailSign != 0:
		return email(c, i)
	case found&invisible != 0:
		if m := hiddenUnicode(c, i); m.end > 0 || c.starved {
			return m
		}
	}
	if found&injectionWord != 0 {
		return x.keywordAt(c, i, injectionWord)
	}
	return match{}
}

// patternScanner finds credentials, personal data and injections.
type patternScanner struct {
	actions Actions
	wanted  anchors
	cursor  cursor
	at      int64
	// done is, for each kind, the offset before which there is nothing more to ask.
	done [len(patternKinds)]int64
}

func (s *patternScanner) place() int64 { return s.at }

func (s *patternScanner) scan(w window, findings []Finding) ([]Finding, int64) {
	x, c, hold := sharedIndex(), &s.cursor, len(w.text)
	c.window = w
	i, found := x.next(w.text, int(s.at-w.base), s.wanted)
	for ; found != 0; i, found = x.next(w.text, i+1, s.wanted) {
		open := false
		for k, kind := range &patternKinds {
			if found&patternAnchors[k] == 0 || w.base+int64(i) < s.done[k] {
				continue
			}
			if m := x.detect(c, i, found&patternAnchors[k]); c.starved {
				open, hold = true, min(hold, c.hold)
			} else if m.end > 0 {
				s.done[k] = w.base + int64(m.end)
				if m.rule != "" {
					findings = append(findings, Finding{kind, m.rule, w.base + int64(m.start), s.done[k], s.actions[kind]})
				}
			}
		}
		if open {
			break
		}
	}
	// An e-mail address is only known by its sign, and starts before it.
	if s.wanted&emailSign != 0 && !w.last && (i == len(w.text) || localPart.has(w.text[i])) {
		hold = min(hold, localStart(c, i))
	}
	s.at, c.window = w.base+int64(i), window{}
	return findings, w.base + int64(hold)
}

func (s *patternScanner) harmless(w window) int64 {
	x, c, until := sharedIndex(), s.cursor, len(w.text)
	c.window = w
	i, found := x.next(w.text, int(s.at-w.base), s.wanted)
	for ; i < until; i, found = x.next(w.text, i+1, s.wanted) {
		for k, own := range &patternAnchors {
			if found&own == 0 || w.base+int64(i) < s.done[k] {
				continue
			}
			if m := x.detect(&c, i, found&own); c.starved {
				until = min(until, c.harmless)
			} else if m.rule != "" {
				until = min(until, m.start)
			}
		}
	}
	return w.base + int64(until)
}
