package guard

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/secret"
)

// A guard that masked or held text only while it agreed with a secret would tell a
// guesser each next byte. So agreement counts at three points of a form alone: at its gate,
// from which any text of its alphabet is held; at three quarters, from which any such text is masked;
// and at its end.
const (
	// gateBytes is how much of a secret comes before its gate, a public lead-in apart.
	gateBytes = 4
	// Three quarters count if they are minPartial bytes, and surePartial bytes always do. The
	// latter also bounds the work that is lost on a start that comes to nothing.
	minPartial  = 24
	surePartial = 256
	// idleBytes is the most of a secret that a silence releases. If more has come, it releases none.
	idleBytes = 3
	// wrappedLine is the shortest line of the tools that wrap base64 and hex.
	wrappedLine = 60
)

// alphabet is a coarse set of characters, which says next to nothing about a secret.
type alphabet uint8

const (
	wordCharacters alphabet = 1 << iota
	base64Signs
	otherSigns
	spaces
	lineBreaks
	otherBytes
)

func alphabetOf(b byte) alphabet {
	switch {
	case urlSafe.has(b):
		return wordCharacters
	case base64Std.has(b):
		return base64Signs
	case b == ' ' || b == '\t':
		return spaces
	case b == '\n' || b == '\r':
		return lineBreaks
	case b > ' ' && b <= '~':
		return otherSigns
	}
	return otherBytes
}

// reach says how far text is taken on trust. Its counts leave out line breaks.
type reach struct {
	held, masked int32
	alphabet     alphabet
}

func (r reach) or(other reach) reach {
	return reach{max(r.held, other.held), max(r.masked, other.masked), r.alphabet | other.alphabet}
}

// entry is a form of a secret, or its start up to one of the points that count.
type entry struct {
	text, name string
	reach
	whole bool
}

// secretTable holds every form of every secret. Sorted, the entries serve as a trie
// that costs nothing to build: those with a given start are a range.
type secretTable struct {
	entries []entry
	// starts has each form's first four bytes, and its first seven. inner has the fours within those seven.
	starts, inner filter
	// short says that some form has fewer than seven bytes.
	short bool
	// tail is the most text that a gate holds, with room for line breaks.
	tail int
	// idle is how many bytes a silence releases, by the first of them. It is zero if no form starts so.
	idle [256]uint8
}

// filter is a set of short strings, as numbers, that may claim a few too many.
type filter struct {
	bits  []uint64
	shift uint8
}

func newFilter(entries int) filter {
	width := min(max(bits.Len(uint(entries))+7, 16), 24)
	return filter{make([]uint64, 1<<(width-6)), uint8(64 - width)}
}

func (f filter) hash(key uint64) uint64 { return key * 0x9e3779b97f4a7c15 >> (f.shift & 63) }
func (f filter) add(key uint64)         { f.bits[f.hash(key)/64] |= 1 << (f.hash(key) % 64) }

func (f filter) has(key uint64) bool {
	hash := f.hash(key)
	return f.bits[hash/64]>>(hash%64)&1 != 0
}

const firstFour, firstSeven = 1<<32 - 1, 1<<56 - 1

func newSecretTable(known []Known) *secretTable {
	t := &secretTable{}
	for _, k := range known {
		// A value that was read from a file ends in a line break, and is used without it.
		value := strings.TrimSpace(k.Value)
		if len(value) < gateBytes {
			value = k.Value
		}
		forms := secret.Forms(value)
		slices.Sort(forms)
		for _, form := range slices.Compact(forms) {
			t.addForm(form, k.Name, leadIn(form)+(gateBytes*len(form)+len(value)/2)/len(value))
		}
	}
	t.starts, t.inner = newFilter(len(t.entries)), newFilter(2*len(t.entries))
	for _, e := range t.entries {
		if !e.whole {
			continue
		}
		var start [8]byte
		t.short = copy(start[:7], e.text) < 7 || t.short
		seven := binary.LittleEndian.Uint64(start[:])
		t.starts.add(seven)
		t.starts.add(seven & firstFour)
		for n := range 4 {
			t.inner.add(seven >> (8 * n) & firstFour)
		}
		t.idle[start[0]] = uint8(min(int(cmp.Or(t.idle[start[0]], idleBytes)), len(e.text)/3))
	}
	slices.SortFunc(t.entries, func(a, b entry) int { return strings.Compare(a.text, b.text) })
	merged := t.entries[:0]
	for _, e := range t.entries {
		if len(merged) == 0 || merged[len(merged)-1].text != e.text {
			merged = append(merged, e)
			continue
		}
		same := &merged[len(merged)-1]
		if e.whole && !same.whole || e.whole == same.whole && e.name != "" && (same.name == "" || e.name < same.name) {
			same.name = e.name
		}
		same.reach, same.whole = same.or(e.reach), same.whole || e.whole
	}
	t.entries = merged
	return t
}

func (t *secretTable) addForm(form, name string, gate int) {
	t.entries = append(t.entries, entry{text: form, name: name, whole: true})
	own := wordCharacters
	for _, b := range []byte(form) {
		own |= alphabetOf(b)
	}
	decisive := min(max(minPartial, len(form)*3/4), surePartial, len(form))
	if gate < decisive {
		t.tail = max(t.tail, 3*decisive)
		t.entries = append(t.entries, entry{text: form[:gate], reach: reach{held: solidLength(form[:decisive]), alphabet: own}})
	}
	if decisive < len(form) {
		t.entries = append(t.entries, entry{text: form[:decisive], name: name, reach: reach{masked: solidLength(form), alphabet: own}})
	}
}

func solidLength[T string | []byte](text T) (n int32) {
	for i := range len(text) {
		if text[i] != '\n' && text[i] != '\r' {
			n++
		}
	}
	return n
}

// drawing is what rules, tables and JSON start with.
const drawing = "-{[\" \t\r\n"

// leadIn measures a start that ordinary text has too: a URL's scheme, a key's first line, or JSON's first name.
// Past a gate there, every URL or rule of dashes would hold up what follows.
func leadIn(form string) int {
	head := form[:min(len(form), 64)]
	n := len(head) - len(strings.TrimLeft(head, drawing))
	for _, mark := range [...]string{"://", `:\/\/`, "%3A%2F%2F", "%3A//", ":%2F%2F", "-----\n", `-----\n`, "-----%0A", `": "`, `":"`} {
		if at := strings.Index(head, mark); at > 0 && (at < 16 || n > 0) {
			n = max(n, at+len(mark))
		}
	}
	return n
}

// mayHaveBreak reports whether one of eight bytes is '\r' or less.
func mayHaveBreak(eight uint64) bool {
	return (eight-0x0e0e0e0e0e0e0e0e)&^eight&0x8080808080808080 != 0
}

// next returns the first place from i on where a form may start.
// Near the end, four bytes are enough: what is held must not depend on any after the gate.
func (t *secretTable) next(text []byte, i int) int {
	inner, short := t.inner, t.short
	for last := len(text) - 12 - t.tail; i <= last; {
		// A form that starts at one of the next four places covers the four bytes from i+3,
		// unless a line break lies between.
		if eight := binary.LittleEndian.Uint64(text[i : i+8]); !inner.has(eight>>24&firstFour) && !mayHaveBreak(eight) && !short {
			i += 4
			continue
		}
		for end := i + 4; i < end; i++ {
			eight := binary.LittleEndian.Uint64(text[i : i+8])
			if t.starts.has(eight&firstFour) && (short || t.starts.has(eight&firstSeven) || mayHaveBreak(eight)) ||
				mayHaveBreak(eight|0xffffffff000000ff) && t.idle[text[i]] > 0 && mayBreakEarly(text, i) {
				return i
			}
		}
	}
	for ; i < len(text); i++ {
		if t.idle[text[i]] > 0 && (i+4 > len(text) || t.starts.has(uint64(binary.LittleEndian.Uint32(text[i:]))) ||
			mayHaveBreak(uint64(binary.LittleEndian.Uint32(text[i:]))|0xffffffff000000ff) && mayBreakEarly(text, i)) {
			break
		}
	}
	return i
}

// mayBreakEarly reports whether a secret that starts at i may go on after a line break
// within its first four bytes.
func mayBreakEarly(text []byte, i int) bool {
	return startsLine(text, i) || afterBase64(text, i, wrappedLine-4)
}

func startsLine(text []byte, i int) bool { return i == 0 || text[i-1] == '\n' }

func afterBase64(text []byte, i, count int) bool {
	return i >= count && base64Any.tail(text[i-count:i]) == count
}
