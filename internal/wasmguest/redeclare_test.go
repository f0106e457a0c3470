package wasmguest

import (
	"strings"
	"testing"
)

var redeclarations = map[string]string{
	"const a = 1; let [b] = c":                   "var   a = 1; var [b] = c",
	"f()\nlet a\ni++\nconst b = 1":               "f()\nvar a\ni++\nvar   b = 1",
	"class A extends f({}) { m() { let a } }\n1": "var A = class A extends f({}) { m() { let a } };\n1",
	"x =\nclass A {}":                            "",
	"for (let a of b) { const c = a }":           "",
	"a.\nconst; let = 1; x.let":                  "",
	"'; let a'; \"; let a\" // ; let a":          "",
	"/* ; let a */ `; let a ${`; let a`}`":       "",
	"a = /[/;] let b/; let c = d / e; let f":     "a = /[/;] let b/; var c = d / e; var f",
	"let a = 'open":                              "",
	"let a = (":                                  "",
}

func TestOnlyTopLevelDeclarationsBecomeVar(t *testing.T) {
	for code, want := range redeclarations {
		if want == "" {
			want = code
		}
		if got := redeclarable(code); got != want {
			t.Errorf("%q became %q, not %q", code, got, want)
		}
	}
}

func FuzzRedeclarable(f *testing.F) {
	for code := range redeclarations {
		f.Add(code)
	}
	f.Fuzz(func(t *testing.T, code string) {
		if got := redeclarable(code); strings.Count(got, "\n") != strings.Count(code, "\n") {
			t.Fatalf("%q became %q, whose lines have moved", code, got)
		}
	})
}
