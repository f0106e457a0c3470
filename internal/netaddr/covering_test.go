package netaddr

import (
	"slices"
	"testing"
)

func TestCoveringListsExactlyThoseThatCover(t *testing.T) {
	var all []Pattern
	for _, text := range []string{
		"*", "test", "a.test", "ba.test", "b.a.test", "*.test", "*.a.test", "*.b.a.test", "0.0.0.0/0", "203.0.0.0/8",
		"203.0.113.0/24", "203.0.113.7", "198.51.100.7", "::/0", "2001:db8::/32", "2001:db8::1", "::ffff:203.0.113.0/120",
	} {
		pattern, err := ParsePattern(text)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, pattern)
	}
	for _, inner := range all {
		for _, outer := range all {
			if listed := slices.Contains(inner.Covering(), outer); listed != outer.Covers(inner) {
				t.Errorf("%v is listed as covering %v: %t", outer, inner, listed)
			}
		}
	}
}
