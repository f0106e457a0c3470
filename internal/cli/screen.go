package cli

import (
	"io"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	escape = '\x1b'
	// maxSequence is longer than any sequence that draws.
	maxSequence = 128
	// maxString is how much of a string that never ends is dropped, before the screen shows text again.
	maxString = 1 << 20
)

var (
	// drawing is what a full-screen program needs: the cursor, colours, erasing,
	// scrolling, modes, character sets, and the reports of position and kind.
	drawing = regexp.MustCompile(`^\x1b(\[[<=>?]?[0-9;:]*([@A-MPSTXZ` + "`" + `a-hlmnrsu]| q|!p)|[78=>DEHMc]|[()][0AB])$`)
	// unfinished is the start of a sequence.
	unfinished = regexp.MustCompile(`^\x1b(\[[ -?]*|[ -/]*)$`)
)

// screenReset undoes the modes that a guest may have left on: the other screen,
// mouse and focus reports, pasting, keys, margins, colours, and a hidden cursor.
const screenReset = "\x1b[?1047l\x1b[?9;1000;1002;1003;1004;1005;1006;1015;2004;2026l\x1b[>4m\x1b[<99u\x1b[?1l\x1b>" +
	"\x1b7\x1b[r\x1b8\x1b[4l\x1b[0m\x0f\x1b(B\x1b[?7;25h"

// screenFilter lets a guest draw on the whole of the user's terminal, and drops
// what reaches further: the clipboard, titles, windows, printers, files, and
// the queries whose answers a guest could word.
type screenFilter struct {
	to io.Writer
	// held is the start of a character, and sequence that of an escape sequence.
	held, sequence []byte
	// dropping counts down through a string, such as a title.
	dropping int
}

func (f *screenFilter) Write(p []byte) (int, error) {
	var out []byte
	rest := append(f.held, p...)
	for len(rest) > 0 && utf8.FullRune(rest) {
		r, size := utf8.DecodeRune(rest)
		out, rest = f.step(out, r), rest[size:]
	}
	f.held = append([]byte(nil), rest...)
	_, err := f.to.Write(out)
	return len(p), err
}

func (f *screenFilter) step(out []byte, r rune) []byte {
	switch {
	case r == escape: // it also ends a string, as the start of ESC \
		f.sequence, f.dropping = append(f.sequence[:0], escape), 0
	case f.dropping > 0:
		if f.dropping--; r == '\a' {
			f.dropping = 0
		}
	case len(f.sequence) == 1 && strings.ContainsRune("]PX^_k", r):
		f.sequence, f.dropping = f.sequence[:0], maxString
	case len(f.sequence) > 0:
		f.sequence = utf8.AppendRune(f.sequence, r)
		if len(f.sequence) < maxSequence && unfinished.Match(f.sequence) {
			break
		}
		if drawing.Match(f.sequence) {
			out = append(out, f.sequence...)
		}
		f.sequence = f.sequence[:0]
	case !unicode.IsControl(r) || strings.ContainsRune("\a\b\t\n\v\f\r\x0e\x0f", r):
		out = utf8.AppendRune(out, r)
	}
	return out
}
