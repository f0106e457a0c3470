package guard

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"github.com/caisson-sandbox/caisson/internal/secret"
)

const (
	// A form that is cut short still counts from three quarters of its length, if that
	// is minPartial bytes, and in any case from surePartial. The latter also bounds
	// the work that is lost on a start that comes to nothing.
	minPartial  = 24
	surePartial = 256
	// idleBytes is the most of a stored secret that a silence releases.
	idleBytes = 3
	// wrappedLine is the shortest line of the tools that wrap base64 and hex.
	wrappedLine = 60
	// brokenAfter is how much of a secret makes it worth following to the next line.
	brokenAfter = 12
)

type form struct{ text, name string }

// secretTable holds every form of every secret. Sorted, they serve as a trie
// that costs nothing to build: the forms with a given start are a range.
type secretTable struct {
	forms []form
	// starts has a bit for the hash of each form's first four bytes.
	starts []uint64
	shift  uint8
	first  [256]bool
}

func newSecretTable(known []Known) *secretTable {
	t := &secretTable{}
	for _, k := range known {
		// A value that was read from a file ends in a line break, and is used without it.
		forms := secret.Forms(strings.TrimSpace(k.Value))
		if len(forms) == 0 {
			forms = secret.Forms(k.Value)
		}
		slices.Sort(forms)
		for _, text := range slices.Compact(forms) {
			t.forms = append(t.forms, form{text, k.Name})
		}
	}
	slices.SortFunc(t.forms, func(a, b form) int {
		if order := strings.Compare(a.text, b.text); order != 0 {
			return order
		}
		return strings.Compare(a.name, b.name)
	})
	t.forms = slices.CompactFunc(t.forms, func(a, b form) bool { return a.text == b.text })
	width := min(max(bits.Len(uint(len(t.forms)))+7, 14), 24)
	t.starts, t.shift = make([]uint64, 1<<(width-6)), uint8(32-width)
	for _, f := range t.forms {
		hash := binary.LittleEndian.Uint32([]byte(f.text[:4])) * hashFactor >> t.shift
		t.starts[hash/64] |= 1 << (hash % 64)
		t.first[f.text[0]] = true
	}
	return t
}

// next returns the first place from i on where a form may start.
func (t *secretTable) next(text []byte, i int) int {
	starts, shift := t.starts, t.shift&31
	for ; i+4 <= len(text); i++ {
		four := binary.LittleEndian.Uint32(text[i:])
		if hash := four * hashFactor >> shift; starts[hash/64]>>(hash%64)&1 != 0 {
			return i
		}
		// A byte up to '\r' may be a line break, which spoils the hash.
		if (four-0x0e0e0e0e)&^four&0x80808080 != 0 && t.first[text[i]] && mayBreakEarly(text, i) {
			return i
		}
	}
	for i < len(text) && !t.first[text[i]] {
		i++
	}
	return i
}

// mayBreakEarly reports whether a secret that starts at i may go on after a line break
// within its first bytes: it starts a line, or is in wrapped base64 or hex.
func mayBreakEarly(text []byte, i int) bool {
	if i == 0 || text[i-1] == '\n' {
		return true
	}
	const needed = wrappedLine - brokenAfter
	return i >= needed && base64Any.tail(text[i-needed:i]) == needed
}

// walk is an attempt to read a form. It is kept between chunks, since a form may be long.
type walk struct {
	// forms are those that start with the depth bytes that have matched.
	forms []form
	depth int
	// read counts line breaks too, and breaks those that were read last.
	read, breaks int
	// length is that of the longest finding so far.
	length int
	name   string
}

// narrow returns the forms that go on with b.
func (k *walk) narrow(b byte) []form {
	from := func(least int) int {
		return sort.Search(len(k.forms), func(i int) bool {
			text := k.forms[i].text
			return len(text) > k.depth && int(text[k.depth]) >= least
		})
	}
	return k.forms[from(int(b)):from(int(b)+1)]
}

// run reads on in the text that starts at start. It reports whether more text could change the outcome.
func (k *walk) run(text []byte, start int) (open bool) {
	for {
		first, final := k.forms[0], k.forms[len(k.forms)-1]
		if len(final.text) == k.depth {
			return false
		}
		rest := text[start+k.read:]
		if len(rest) == 0 {
			return true
		}
		step := commonPrefix(first.text[k.depth:], rest)
		if len(k.forms) > 1 {
			step = commonPrefix(final.text[k.depth:], rest[:step])
		}
		if step == 0 {
			forms := k.narrow(rest[0])
			if len(forms) == 0 {
				if !k.skips(rest[0], text, start) {
					return false
				}
				k.read, k.breaks = k.read+1, k.breaks+1
				continue
			}
			k.forms, first, step = forms, forms[0], 1
		}
		k.depth, k.read, k.breaks = k.depth+step, k.read+step, 0
		if k.depth == len(first.text) {
			k.length, k.name = k.read, first.name
		} else if k.depth >= min(max(minPartial, len(first.text)*3/4), surePartial) {
			cut := 0
			for cut < utf8.UTFMax-1 && !utf8.RuneStart(first.text[k.depth-cut]) {
				cut++
			}
			k.length, k.name = max(k.length, k.read-cut), first.name
		}
	}
}

// skips reports whether b is a line break that may lie within a secret. Not every one
// may, or each line that ends in a secret's first letter would be held back.
func (k *walk) skips(b byte, text []byte, start int) bool {
	if b != '\n' && b != '\r' || k.depth == 0 || k.breaks == 2 {
		return false
	}
	return k.depth >= brokenAfter || mayBreakEarly(text, start) || b == '\r' && k.depth >= 4 && len(k.narrow('\n')) > 0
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

// secretScanner finds stored secrets.
type secretScanner struct {
	table  func() *secretTable
	action Action
	at     int64
	// walk is the open attempt at the scanner's place, if it has forms.
	walk     walk
	previous Finding
}

func (s *secretScanner) place() int64 { return s.at }

func (s *secretScanner) scan(w window, findings []Finding) ([]Finding, int64) {
	table, i := s.table(), int(s.at-w.base)
	for {
		if s.walk.forms == nil {
			if i = table.next(w.text, i); i == len(w.text) {
				break
			}
			s.walk.forms = table.forms
		}
		if s.walk.run(w.text, i) && !w.last {
			break
		}
		start, length := w.base+int64(i), s.walk.length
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
	for i, k := int(s.at-w.base), s.walk; i < until; i++ {
		if k.forms == nil {
			k.forms = table.forms
		}
		if open := k.run(w.text, i); k.length > 0 {
			until = i
		} else if open {
			allowed := idleBytes
			for _, f := range k.forms {
				allowed = min(allowed, len(f.text)/3)
			}
			end := i
			for ; end < until; end++ {
				if b := w.text[end]; b != '\n' && b != '\r' {
					if allowed--; allowed < 0 {
						break
					}
				}
			}
			until = end
		}
		k = walk{}
	}
	return w.base + int64(until)
}
