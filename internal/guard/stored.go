package guard

import (
	"bytes"
	"sort"
	"unicode/utf8"
)

// walk is an attempt to read a stored secret. It is kept between chunks, since a secret may be long.
type walk struct {
	// entries are those that start with the depth bytes that have agreed.
	entries []entry
	depth   int
	// read counts line breaks too, and breaks those that were read last.
	read, breaks int
	reach        reach
	// astray says that the text has stopped agreeing. From then on solid counts its bytes, line breaks apart.
	astray bool
	solid  int32
	// length is that of the longest finding so far.
	length int
	name   string
}

// narrow returns the entries that go on with b.
func (k *walk) narrow(b byte) []entry {
	from := func(least int) int {
		return sort.Search(len(k.entries), func(i int) bool {
			text := k.entries[i].text
			return len(text) > k.depth && int(text[k.depth]) >= least
		})
	}
	return k.entries[from(int(b)):from(int(b)+1)]
}

// run reads on in the text that starts at start. It reports whether it waits for more.
func (k *walk) run(text []byte, start int) (open bool) {
	if !k.astray {
		if k.agree(text, start) {
			return true
		}
		if k.reach == (reach{}) {
			return false
		}
		k.astray, k.solid = true, solidLength(text[start:start+k.read])
	}
	return k.trust(text, start)
}

// agree reads as far as the text is the start of some form.
func (k *walk) agree(text []byte, start int) (open bool) {
	for {
		first, final := &k.entries[0], &k.entries[len(k.entries)-1]
		if len(final.text) == k.depth {
			return false
		}
		rest := text[start+k.read:]
		if len(rest) == 0 {
			return true
		}
		if len(first.text) == k.depth {
			k.entries = k.entries[1:]
			continue
		}
		step := commonPrefix(first.text[k.depth:], rest)
		if step = commonPrefix(final.text[k.depth:], rest[:step]); step == 0 {
			entries := k.narrow(rest[0])
			if len(entries) == 0 {
				if !k.skips(text, start) && (rest[0] != '\r' || k.depth < 4 || k.breaks == 2 || len(k.narrow('\n')) == 0) {
					return false
				}
				k.read, k.breaks = k.read+1, k.breaks+1
				continue
			}
			k.entries, first, step = entries, &entries[0], 1
		}
		k.depth, k.read, k.breaks = k.depth+step, k.read+step, 0
		if k.depth == len(first.text) {
			if first.whole {
				k.reach = reach{}
			}
			if k.reach = k.reach.or(first.reach); first.whole || first.masked > 0 {
				k.name, k.length = first.name, k.read
			}
		}
		if solid := len(bytes.TrimRight(rest[:step], "\r\n")); k.reach.masked > 0 && solid > 0 {
			k.length = max(k.length, k.read-step+solid)
		}
	}
}

// trust reads on through any text of the form's alphabet, as far as its reach.
func (k *walk) trust(text []byte, start int) (open bool) {
	for limit := max(k.reach.held, k.reach.masked); k.solid < limit && k.read < 3*int(limit); k.read++ {
		if start+k.read == len(text) {
			return true
		}
		switch own := alphabetOf(text[start+k.read]); {
		case own == lineBreaks && (k.reach.alphabet&own != 0 || k.skips(text, start)):
			k.breaks++
		case k.reach.alphabet&own == 0:
			return false
		default:
			if k.solid, k.breaks = k.solid+1, 0; k.solid <= k.reach.masked {
				k.length = k.read + 1
			}
		}
	}
	return false
}

// skips reports whether the next byte is a line break that may lie within a secret: one that starts a line, or is
// in wrapped base64 or hex. Were it any, each line that ends in a secret's first letter would be held back.
func (k *walk) skips(text []byte, start int) bool {
	at := start + k.read
	if b := text[at]; b != '\n' && b != '\r' || k.depth == 0 || k.breaks >= 2 {
		return false
	}
	return startsLine(text, start) || afterBase64(text, at-k.breaks, wrappedLine)
}

func commonPrefix(a string, b []byte) (n int) {
	limit := min(len(a), len(b))
	for n+16 <= limit && a[n:n+16] == string(b[n:n+16]) {
		n += 16
	}
	for n < limit && a[n] == b[n] {
		n++
	}
	return n
}

// found returns the length of the finding that text starts with. One taken on trust does not end inside a character.
func (k *walk) found(text []byte) int {
	if k.reach.masked == 0 {
		return k.length
	}
	text = text[:k.length]
	for n := len(text) - 1; n > 0 && n > len(text)-utf8.UTFMax; n-- {
		if utf8.RuneStart(text[n]) && !utf8.FullRune(text[n:]) {
			return n
		}
	}
	return len(text)
}

// secretScanner finds stored secrets.
type secretScanner struct {
	table  func() *secretTable
	action Action
	at     int64
	// walk is the open attempt at the scanner's place, if it has entries.
	walk     walk
	previous Finding
}

func (s *secretScanner) place() int64 { return s.at }

func (s *secretScanner) scan(w window, findings []Finding) ([]Finding, int64) {
	table, i := s.table(), int(s.at-w.base)
	for {
		if s.walk.entries == nil {
			if i = table.next(w.text, i); i == len(w.text) {
				break
			}
			s.walk.entries = table.entries
		}
		if s.walk.run(w.text, i) && !w.last {
			break
		}
		start, length := w.base+int64(i), s.walk.found(w.text[i:])
		f := Finding{Secret, s.walk.name, start, start + int64(length), s.action}
		if length > 0 && f.End > s.previous.End && (f.Start >= s.previous.End || f.Rule != s.previous.Rule) {
			findings, s.previous = append(findings, f), f
		}
		// Another secret may start within the end of this one.
		s.walk, i = walk{}, i+max(1, length-surePartial)
	}
	s.at = w.base + int64(i)
	return findings, s.at
}

func (s *secretScanner) harmless(w window) int64 {
	table, until := s.table(), len(w.text)
	for i, k := int(s.at-w.base), s.walk; i < until; i, k = i+1, (walk{}) {
		if k.entries == nil {
			k.entries = table.entries
		}
		if open := k.run(w.text, i); k.length > 0 {
			until = i
		} else if open {
			head := w.text[i:min(until, i+16)]
			end, allowed := i+len(head)-len(bytes.TrimLeft(head, drawing)), int(table.idle[w.text[i]])
			for allowed -= end - i; end < until && (allowed > 0 || alphabetOf(w.text[end]) == lineBreaks); end++ {
				allowed -= int(solidLength(w.text[end : end+1]))
			}
			if end < until {
				until = i // a prompt would be cut short either way
			}
		}
	}
	return w.base + int64(until)
}
