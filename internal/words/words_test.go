package words

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestWhatSplitsIntoWordsDoesSoAsInAShell(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "é", " ", " ", "\t", "\n", "'", "'", `"`, `"`, `\`, `\`, "#", "~", "=", "$", "*", "!", "}", "-"})
	rapid.Check(t, func(t *rapid.T) {
		line := "first " + strings.Join(rapid.SliceOfN(pieces, 0, 8).Draw(t, "pieces"), "")
		words, syntax := Split(line)
		if syntax != "" {
			return
		}
		printed, err := exec.Command("/bin/sh", "-c", `printf '%s\0' `+line).Output()
		if want := strings.Split(strings.TrimSuffix(string(printed), "\x00"), "\x00"); err != nil || !slices.Equal(words, want) {
			t.Fatalf("%q is %q, but a shell makes it %q (%v)", line, words, want, err)
		}
	})
}

func TestQuotedWordsComeBackAsTheyWere(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want, line := rapid.SliceOf(rapid.String()).Draw(t, "words"), ""
		for _, word := range want {
			line += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		if words, syntax := Split(line); syntax != "" || !slices.Equal(words, want) {
			t.Fatalf("%q is %q, with the syntax %q", line, words, syntax)
		}
	})
}
