package guest

import "testing"

func TestPathsResolveAgainstTheHome(t *testing.T) {
	as := account{home: "/home/user"}
	for name, want := range map[string]string{
		"":           "/home/user",
		".":          "/home/user",
		"~":          "/home/user",
		"~/":         "/home/user",
		"~//a":       "/home/user/a",
		"a/b/":       "/home/user/a/b",
		"~other/a":   "/home/user/~other/a",
		"./~":        "/home/user/~",
		"../other":   "/home/other",
		"~/../../..": "/",
		"//tmp/./a/": "/tmp/a",
		"/~/a":       "/~/a",
	} {
		if got := as.resolve(name); got != want {
			t.Errorf("%q is %q, want %q", name, got, want)
		}
	}
}
