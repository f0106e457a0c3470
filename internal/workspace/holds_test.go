package workspace

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

// treeOf reads entries such as "a", "+a" for a changed one, "-a" for one that was removed, and "a>target" for a link.
func treeOf(entries string) tree {
	t := tree{links: map[string]string{}, changed: map[string]bool{}}
	for entry := range strings.FieldsSeq(entries) {
		name, target, isLink := strings.Cut(strings.TrimLeft(entry, "+-"), ">")
		if entry[0] == '+' || entry[0] == '-' {
			t.changed[name] = true
		}
		if isLink {
			t.links[name] = target
		}
		if entry[0] != '-' {
			t.paths = append(t.paths, name)
		}
	}
	return t
}

func TestWhichChangesAreHeld(t *testing.T) {
	for entries, want := range map[string]string{
		"+src/a.go +README.md CLAUDE.md +doc>README.md +a/up>../src old>/etc":  "",
		"+Claude.MD -.github/workflows/a.yml +sub/.gitattributes +x/.vscode/a": ".github/workflows/a.yml Claude.MD sub/.gitattributes x/.vscode/a",
		"+.vscode./a +AGENTS\u200c.md":                                         ".vscode./a AGENTS\u200c.md",
		"+tools/hooks/pre-push +tools/other":                                   "tools/hooks/pre-push",
		"tools>real +real/hooks/pre-push":                                      "real/hooks/pre-push",
		"+a>/etc +b>../x +c>.git/config +d>d":                                  "a b c d",
		"+a/b/top>../.. +out>a/b/top/..":                                       "a/b/top out",
		"old>x/.. +x>.":                                                        "x",
		"CLAUDE.md>docs/notes.md +docs/notes.md +docs/other.md":                "docs/notes.md",
		"+.github>stuff stuff/workflows/a.yml":                                 ".github",
		".claude>cfg cfg/settings.json>../far.json +far.json":                  "far.json",
		"s/pdf/SKILL.md +s/pdf/scripts/a.py +s/other.py SKILL.md":              "s/pdf/scripts/a.py",
		"x/HEAD x/objects/a +x/config +y/HEAD":                                 "x/config",
	} {
		if got := strings.Join(slices.Sorted(maps.Keys(treeOf(entries).holds([]string{"tools/hooks"}))), " "); got != want {
			t.Errorf("%s: held are %q, want %q", entries, got, want)
		}
	}
}

func TestALinkThatCountsAsInsideIsInsideForTheKernel(t *testing.T) {
	outer := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		top, err := os.MkdirTemp(outer, "")
		testmain.Must(t, err)
		testmain.Must(t, os.MkdirAll(filepath.Join(top, "d", "d"), 0o700))
		links := tree{links: map[string]string{}}
		for _, name := range []string{"a", "b", "d/a", "d/d/b"} {
			links.links[name] = strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "d", ".", ".."}), 1, 4).Draw(t, name), "/")
			testmain.Must(t, os.Symlink(links.links[name], filepath.Join(top, name)))
		}
		for name := range links.links {
			target, _, inside := links.follow(name)
			reached, err := os.Stat(filepath.Join(top, name))
			if meant, _ := os.Stat(filepath.Join(top, target)); inside && err == nil && (!os.SameFile(reached, meant) || strings.Contains(target, "..")) {
				t.Fatalf("%s does not lead to %q", name, target)
			}
		}
	})
}

func TestNoSpellingOfAPathLeadsOutOrIntoGit(t *testing.T) {
	for _, name := range []string{
		"", "/a", "a//b", "a/", "./a", "../a", "a/../../b", `..\a`, strings.Repeat("a", 256),
		".git", ".git/config", "a/.GiT/hooks/x", ".git./x", ".git /x", "GIT~1/x", ".git::$INDEX_ALLOCATION/x", ".g\u200cit/x", "\ufeff.git/x", `a\.git\x`,
	} {
		if checkPath(name) == nil {
			t.Errorf("%q passes", name)
		}
	}
	for _, name := range []string{".gitignore", "a.git/b", "...", "a:b", "-rf", "a\nb", "\xff"} {
		if err := checkPath(name); err != nil {
			t.Error(err)
		}
	}
}

func TestARemoteLosesItsCredentials(t *testing.T) {
	for address, want := range map[string]string{
		"https://word@a.test/r.git?key=word#word": "https://a.test/r.git", "ssh://git:word@a.test:22/r": "ssh://git@a.test:22/r",
		"git@a.test:team/r.git": "git@a.test:team/r.git", "word@a.test:r": "a.test:r",
		"ann:word@a.test:r": "", "https://ann:12/word@a.test/r": "", "/srv/r": "", "file:///srv/r": "", "ext::ssh word": "",
	} {
		if got := publicURL(address); got != want {
			t.Errorf("%s becomes %q, want %q", address, got, want)
		}
	}
}
