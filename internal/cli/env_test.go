package cli

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestAShellReadsQuotedWordsBackExactly(t *testing.T) {
	words := []string{"", "plain", "http://127.0.0.1:7766", "http://[::1]:7766", "it's", "a b", "$HOME", "$(echo x)", "`echo x`", "~", "*", "#", "a\nb", `\`, "\xff"}
	word := rapid.StringOf(rapid.RuneFrom([]rune("a/-'\"\\$ \t\n*?~#{},=!é")))
	for seed := range 300 {
		words = append(words, word.Example(seed))
	}
	script := `printf '%s\0'`
	for _, word := range words {
		script += " " + shellQuote(word)
	}
	sh := exec.Command("sh", "-c", script)
	sh.Dir = t.TempDir()
	out, err := sh.Output()
	must(t, err)
	if got := strings.Split(string(out), "\x00"); !slices.Equal(got, append(words, "")) {
		t.Errorf("got %q, want %q", got, words)
	}
}
