package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func filtered(t failer, chunks ...string) string {
	var out strings.Builder
	filter := terminalFilter{to: &out}
	for _, chunk := range chunks {
		if n, err := filter.Write([]byte(chunk)); n != len(chunk) || err != nil || len(filter.held) > 64 {
			t.Fatalf("writing %q gave %d, %v, and held %d bytes back", chunk, n, err, len(filter.held))
		}
	}
	return out.String()
}

func TestTheFilterPassesColourAndShowsAllElse(t *testing.T) {
	const same = ""
	for text, want := range map[string]string{
		"plain é😀\tx\b\r\n":            same,
		"\x1b[1;38:5:9mred\x1b[0m":     same,
		"\x1b[2K\x1b[1G50%":            same,
		"\x1b]52;c;aGk=\a":             `\x1b]52;c;aGk=\a`,
		"\x1b[2J\x1b[3A\x1b[6n\x1bc":   `\x1b[2J\x1b[3A\x1b[6n\x1bc`,
		"\x1b[>4;2m":                   `\x1b[>4;2m`,
		"\x1b\x1b[0m":                  `\x1b` + "\x1b[0m",
		"\u009b2J \x9b2J \x00\x0e\x7f": `\u009b2J ` + "\uFFFD2J " + `\x00\x0e\x7f`,
	} {
		if want == same {
			want = text
		}
		if got := filtered(t, text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestTheFilterIsTheSameForAnyChunking(t *testing.T) {
	allowed := regexp.MustCompile("\x1b\\[[0-9;:]*[mKG]|[\n\r\t\b]")
	piece := rapid.OneOf(rapid.SampledFrom([]string{
		"\x1b", "\x1b[", "\x1b[31m", "\x1b]0;", "m", "K", "J", "3;", strings.Repeat("1", 47), "\a", "\n", "\xc2", "\x9b", "😀", "\xf0\x9f",
	}), rapid.StringN(0, 3, -1))
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(piece, 4, 30).Draw(t, "pieces"), "")
		var chunks []string
		for rest := text; rest != ""; {
			size := min(rapid.IntRange(1, 8).Draw(t, "size"), len(rest))
			chunks, rest = append(chunks, rest[:size]), rest[size:]
		}
		got := filtered(t, chunks...)
		if whole := filtered(t, text); got != whole {
			t.Fatalf("in chunks it gave %q, and whole %q", got, whole)
		}
		if !utf8.ValidString(got) || strings.ContainsFunc(allowed.ReplaceAllString(got, ""), unicode.IsControl) {
			t.Fatalf("%q can command a terminal", got)
		}
	})
}

func TestOutputToAFileIsNotFiltered(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "out"))
	must(t, err)
	defer file.Close()
	const binary = "\x1b[2J\xff\x00\x1b"
	_, err = forGuestOutput(file).Write([]byte(binary))
	must(t, err)
	expectContent(t, file.Name(), binary)
}

func TestPrintableKeepsTextOnItsLineAndInItsOrder(t *testing.T) {
	if got, want := printable("it's é\n\r\x1b[0m\u202e\u2028"), `it's é\n\r\x1b[0m\u202e\u2028`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
