package skill

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

const sample = "---\nname: pdf\ndescription: Fills in forms.\nmetadata:\n  version: 1.10\nallowed-tools: Bash(git add:*) Read\n---\nSteps.\n"

func TestFrontMatterIsReadAsPeopleWriteIt(t *testing.T) {
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	swap := func(old, new string) string { return strings.ReplaceAll(sample, old, new) }
	want := Manifest{Name: "pdf", Description: "Fills in forms.", Version: "1.10", AllowedTools: []string{"Bash(git add:*)", "Read"}}
	for _, text := range []string{
		sample, wide, "\ufeff" + sample, "\n" + sample, swap("\n", "\r\n"), swap("\n", "\r"), swap("\n", " \n"), swap(") Read", "), Read"),
		swap(": Bash(git add:*) Read", ":\n  - Bash(git add:*)\n  - Read"), swap(": Fills in", ": >\n  Fills\n  in"),
		swap("metadata", "argument-hint: [file] [page]\nwhen: it's so: now\nmetadata"),
	} {
		if d := Parse(Text([]byte(text))); !reflect.DeepEqual(d.Manifest, want) || d.Unreadable != "" || d.Deviations("pdf") != nil {
			t.Errorf("%q gives %+v", text, d)
		}
	}
	for _, text := range []string{"---\nname: a\n", "---\n- a\n---\n", "---\na: [\n---\n", "---\na: &x b\nhooks: *x\n---\n", "---\n" + strings.Repeat("a: b\n", 20000) + "---\n"} {
		if Parse(text).Unreadable == "" {
			t.Errorf("%.40q passes", text)
		}
	}
}

func TestNamesFollowTheSpecification(t *testing.T) {
	for name, valid := range map[string]bool{
		"pdf-2": true, "技能": true, strings.Repeat("é", 64): true,
		"": false, "PDF": false, "-a": false, "a-": false, "a--b": false, "a_b": false, strings.Repeat("a", 65): false,
	} {
		if found := (Manifest{Name: name, Description: "d"}).Deviations(name); (found == nil) != valid {
			t.Errorf("%q: %q", name, found)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add("---\n? [a]\n: &x {<<: *x}\n---")
	f.Fuzz(func(t *testing.T, text string) {
		if d := Parse(text); d.BodyLine < 1 || d.BodyLine > strings.Count(text, "\n")+2 {
			t.Errorf("the body starts at line %d", d.BodyLine)
		}
	})
}

// folderOf makes files, and a link for each content that starts with an arrow.
func folderOf(t rapid.TB, parent string, files map[string]string) string {
	dir, err := os.MkdirTemp(parent, "")
	testmain.Must(t, err)
	for name, content := range files {
		name = filepath.Join(dir, name)
		testmain.Must(t, os.MkdirAll(filepath.Dir(name), 0o700))
		if target, isLink := strings.CutPrefix(content, "->"); isLink {
			testmain.Must(t, os.Symlink(target, name))
		} else {
			testmain.Must(t, os.WriteFile(name, []byte(content), 0o600))
		}
	}
	return dir
}

func TestT5TwoSkillsShareADigestOnlyIfTheyAreTheSame(t *testing.T) {
	parent := t.TempDir()
	files := rapid.MapOfN(rapid.SampledFrom([]string{"a", "d/a", "d/.git/a", "\xff\n"}), rapid.SampledFrom([]string{"", "SKILL.md", "->SKILL.md", "->../x"}), 0, 2)
	rapid.Check(t, func(t *rapid.T) {
		read := func(label string) (map[string]string, *Skill) {
			drawn := files.Draw(t, label)
			drawn[ManifestName] = sample
			s, err := Read(folderOf(t, parent, drawn), nil)
			testmain.Must(t, err)
			return drawn, s
		}
		a, first := read("a")
		b, second := read("b")
		if changes := second.Changes(first.Pin()); (changes == nil) != reflect.DeepEqual(a, b) {
			t.Fatalf("the changes are %q", changes)
		}
	})
}

func TestNothingOutsideASkillIsReadAndAPipeIsRefused(t *testing.T) {
	top := folderOf(t, t.TempDir(), map[string]string{"private": "private", "a/SKILL.md": sample, "a/out": "->../private", "b/SKILL.md": "->../private"})
	s, err := Read(top+"/a", func(f File, _ []byte) {
		if f.Path != ManifestName {
			t.Errorf("it read %s", f.Path)
		}
	})
	if err != nil || !s.Files[1].Leaves {
		t.Errorf("got %+v: %v", s, err)
	}
	testmain.Must(t, unix.Mkfifo(top+"/a/pipe", 0o600))
	for dir, cause := range map[string]string{"/a": "is a pipe", "/b": "if that is a link"} {
		if _, err := Read(top+dir, nil); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v", dir, err)
		}
	}
}

func TestSkillsAreFoundOnceThroughTheLinksThatInstallThem(t *testing.T) {
	top := folderOf(t, t.TempDir(), map[string]string{
		"app/.claude/skills/a": "->../../../store/a", "app/.codex/skills": "->../.claude/skills", "app/all": "->..", "app/x/skills": "->..",
		"app/b/skill.md": sample, "app/b/inner/SKILL.md": sample, "app/node_modules/c/SKILL.md": sample, "store/a/SKILL.md": sample, "store/d/SKILL.md": sample,
	})
	if dirs, err := Find(top+"/app", top+"/app/b/skill.md"); err != nil || !slices.Equal(dirs, []string{top + "/app/.claude/skills/a", top + "/app/b"}) {
		t.Errorf("found %q: %v", dirs, err)
	}
}
