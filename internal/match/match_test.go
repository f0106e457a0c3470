package match

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestStarsMatchAsARegularExpressionWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern, text := rapid.StringMatching(`[ab*]{0,6}`).Draw(t, "pattern"), rapid.StringMatching(`[ab]{0,6}`).Draw(t, "text")
		want := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(text)
		if Stars(strings.Split(pattern, "*"), text) != want {
			t.Fatalf("%q on %q should give %v", pattern, text, want)
		}
	})
}

func TestTheKelvinSignDoesNotBecomeAK(t *testing.T) {
	if got, want := LowerASCII("@AKZ[\u212a"), "@akz[\u212a"; got != want {
		t.Fatalf("got %+q, want %+q", got, want)
	}
}
