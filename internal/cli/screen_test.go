package cli

import (
	"regexp"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"
)

func onScreen(t failer, chunks ...string) string {
	var out strings.Builder
	filter := screenFilter{to: &out}
	for _, chunk := range chunks {
		if n, err := filter.Write([]byte(chunk)); n != len(chunk) || err != nil || len(filter.sequence) > maxSequence {
			t.Fatalf("writing %q gave %d, %v, and held %d bytes back", chunk, n, err, len(filter.sequence))
		}
	}
	return out.String()
}

func TestTheScreenTakesDrawingAndNothingThatReachesFurther(t *testing.T) {
	for _, text := range []string{
		"plain é😀\tx\b\r\n\a", "\x1b[?1049h\x1b[2J\x1b[3;4H\x1b[38:2::1:2:3mx\x1b(B\x1b[m", "\x1b7\x1bM\x1b8\x1b[2 q\x1b[6n\x1b[>c", screenReset,
	} {
		if got := onScreen(t, text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
	for _, text := range []string{
		"\x1b]52;c;aGk=\a", "\x1b]0;title\x1b\\", "\x1bP$qm\x1b\\", "\x1b_Ga=q\x1b\\", "\x1bktitle\x1b\\", "\x1b[21t", "\x1b[5i", "\x1b[>q", "\x05",
		"\u009d", "\x1b[\x00", "\x1b%G", "\x1b]" + strings.Repeat("x", maxString),
	} {
		if got := onScreen(t, "a"+text+"b"); got != "ab" {
			t.Errorf("%.40q became %.40q", text, got)
		}
	}
}

func TestTheScreenIsTheSameForAnyChunking(t *testing.T) {
	harmless := regexp.MustCompile("\x1b\\[[<=>?]?[0-9;:]*( q|!p|[@-Z`a-hj-su])|\x1b[78=>DEHMc]|\x1b[()].|[\a-\x0f]")
	piece := rapid.OneOf(rapid.SampledFrom([]string{
		"\x1b", "\x1b[", "\x1b[31m", "\x1b]", "\x1b\\", "]", "P", "t", "H", "?", " ", "3;", strings.Repeat("1", 125), "\a", "\xc2", "\x9b", "😀",
	}), rapid.StringN(0, 3, -1))
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(piece, 4, 30).Draw(t, "pieces"), "")
		var chunks []string
		for rest := text; rest != ""; {
			size := min(rapid.IntRange(1, 8).Draw(t, "size"), len(rest))
			chunks, rest = append(chunks, rest[:size]), rest[size:]
		}
		got := onScreen(t, chunks...)
		if whole := onScreen(t, text); got != whole {
			t.Fatalf("in chunks it gave %q, and whole %q", got, whole)
		}
		if strings.ContainsFunc(harmless.ReplaceAllString(got, ""), unicode.IsControl) {
			t.Fatalf("%q reaches beyond the screen", got)
		}
	})
}
