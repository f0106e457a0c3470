package cli

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/caisson-sandbox/caisson/internal/visible"
)

// printable is for any text of others' that goes on one line of a terminal.
func printable(text string) string { return visible.Text(text) }

func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return strings.Join(lines, "\n")
}

// printableJSON escapes what encoding/json lets through, such as C1 controls.
// Those can stand only inside a string, so the value stays the same.
func printableJSON(encoded string) (out []byte) {
	for _, r := range encoded {
		if r == '\n' || unicode.IsPrint(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

// forGuestOutput returns the file itself, so that every byte passes, unless it is a terminal.
func forGuestOutput(file *os.File) io.Writer {
	if term.IsTerminal(int(file.Fd())) {
		return &terminalFilter{to: file}
	}
	return file
}

var (
	// harmlessEscape is colour and erasing within a line: what progress bars need.
	harmlessEscape = regexp.MustCompile(`^\x1b\[[0-9;:]{0,48}[mKG]`)
	partialEscape  = regexp.MustCompile(`^\x1b(\[[0-9;:]{0,48})?$`)
)

// terminalFilter keeps a guest from commanding the user's terminal, which
// could set the clipboard, type on its behalf or paint over what is above.
type terminalFilter struct {
	to io.Writer
	// held is the start of a character or a sequence that the next write may complete.
	held []byte
}

func (f *terminalFilter) Write(p []byte) (int, error) {
	var out []byte
	rest := append(f.held, p...)
	for len(rest) > 0 && utf8.FullRune(rest) {
		r, size := utf8.DecodeRune(rest)
		if r == '\x1b' && partialEscape.Match(rest) {
			break
		}
		switch {
		case r == '\x1b' && harmlessEscape.Match(rest):
			size = len(harmlessEscape.Find(rest))
			out = append(out, rest[:size]...)
		case unicode.IsControl(r) && !strings.ContainsRune("\n\r\t\b", r):
			out = append(out, printable(string(r))...)
		default:
			out = utf8.AppendRune(out, r)
		}
		rest = rest[size:]
	}
	f.held = append([]byte(nil), rest...)
	_, err := f.to.Write(out)
	return len(p), err
}
