package workspace

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

const firstCommit = "echo one >a; git add .; git commit -qm first"

func shell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", script}, args...)...)
	cmd.Dir, cmd.Env = dir, userGit(dir).env
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%.200s: %v\n%s", script, err, output)
	}
	return string(output)
}

// captured returns a workspace of the folder r that a script makes.
func captured(t *testing.T, script string) (w *Workspace, dir string) {
	dir = t.TempDir()
	settings := "[user]\nname = Ann\nemail = ann@example.com\n[protocol \"file\"]\nallow = always\n[init]\ndefaultBranch = main\n[uploadpack]\nallowFilter = true\n"
	testmain.Must(t, os.WriteFile(filepath.Join(dir, "settings"), []byte(settings), 0o600))
	t.Setenv("GIT_CONFIG_GLOBAL", filepath.Join(dir, "settings"))
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	shell(t, dir, "unset GIT_NO_LAZY_FETCH; "+script)
	w, err := Store(filepath.Join(dir, "store")).New("w")
	testmain.Must(t, err)
	t.Cleanup(w.Unlock)
	w.Folder = filepath.Join(dir, GuestFolder)
	testmain.Must(t, w.Capture(t.Context(), filepath.Join(dir, "r")))
	return w, dir
}

func receive(t *testing.T, w *Workspace, export []byte) (Review, error) {
	return w.Receive(t.Context(), func(to io.Writer) error {
		_, err := to.Write(export)
		return err
	})
}

// A folder stands in for the guest here, since only Caisson's scripts and these lines run in it.
func TestEachShapeOfRepositoryGoesThereAndBack(t *testing.T) {
	const origin = "git init -q o; cd o; " + firstCommit + "; echo two >>a; git commit -qam second; cd ..; "
	const nested = origin + "git init -q m; cd m; git submodule -q add ../o in; " + firstCommit + "; cd ..; git init -q r; cd r; git submodule -q add ../m sub; " +
		"git submodule -q update --init --recursive; " + firstCommit
	for name, c := range map[string]struct{ make, work, want string }{
		"no commit":            {"git init -q r; echo x >r/a", "echo y >>a", "a"},
		"sha256":               {"git init -q --object-format=sha256 r; cd r; " + firstCommit, "rm a; mkdir a; echo x >a/b", "a a/b"},
		"shallow and detached": {origin + "git clone -q --depth 1 file://$PWD/o r; git -C r checkout -q --detach", "git log >/dev/null; chmod +x a", "a"},
		"partial":              {origin + "git clone -q --filter=blob:none file://$PWD/o r; mv o gone", "echo x >b", "b"},
		"a linked worktree":    {origin + "git -C o worktree add -q ../r; git -C r update-index --split-index", `echo x >"$(printf 'a\n\377')"`, "a\n\xff"},
		"a link for a folder":  {"git init -q r; cd r; ln -s .. d; " + firstCommit, "rm d; mkdir d; echo x >d/a", "d d/a"},
		"nested submodules":    {nested, "echo x >sub/in/b; git -C sub/in add b; git -C sub/in commit -qm deep", "sub/in/b"},
		"a removed submodule":  {nested, "rm -rf sub", "sub"},
		"tags":                 {origin + "git clone -q o r; git -C r tag one HEAD~; git -C r tag -a -m m two", "git rev-parse one two main >b", "b"},
		"an empty submodule":   {nested + "; git submodule -q deinit -f sub", "echo x >b", "b"},
	} {
		t.Run(name, func(t *testing.T) {
			w, dir := captured(t, c.make)
			transfer := filepath.Join(dir, TransferFile)
			testmain.Must(t, w.Send(t.Context(), func(archive io.Reader) error {
				content, _ := io.ReadAll(archive)
				return os.WriteFile(transfer, content, 0o600)
			}))
			shell(t, dir, w.UnpackCommand()[2], w.UnpackCommand()[3:]...)
			shell(t, w.Folder, c.work)
			shell(t, dir, w.ExportCommand()[2], w.ExportCommand()[3:]...)
			export, _ := os.ReadFile(transfer)
			review, err := receive(t, w, export)
			testmain.Must(t, err)
			var changed []string
			for _, change := range review.Changes {
				changed = append(changed, change.Path)
			}
			if got := strings.Join(changed, " "); got != c.want {
				t.Fatalf("changed are %q, want %q", got, c.want)
			}
			_, err = w.Apply(t.Context(), review.ID, Destination{Branch: "new", Worktree: filepath.Join(dir, "new")})
			testmain.Must(t, err)
			if differences := shell(t, dir, "diff -r --no-dereference -x .git new workspace; git -C new status --porcelain"); differences != "" {
				t.Error(differences)
			}
		})
	}
}

// exportOf takes a mode, a path and a content for each file.
func exportOf(files ...string) []byte {
	var list, contents string
	for i := 0; i < len(files); i += 3 {
		list += fmt.Sprintf(":000000 %s 0 0 A\x00%s\x00", files[i], files[i+1])
		contents += fmt.Sprintf("%d\n%s\n", len(files[i+2]), files[i+2])
	}
	return []byte("changes\x00\x1b[2Jwords\x00" + list + "\x00" + contents + "end\n")
}

func TestAGuestsAccountIsChecked(t *testing.T) {
	w, dir := captured(t, "git init -q r; cd r; "+firstCommit)
	whole := exportOf(modeFile, "b", "x")
	for name, export := range map[string][]byte{
		"into .git": exportOf(modeFile, ".Git/config", "x"), "out": exportOf(modeFile, "../b", "x"), "a tree": exportOf("040000", "b", "x"),
		"twice": exportOf(modeFile, "b", "x", modeLink, "b", "x"), "an empty link": exportOf(modeLink, "b", ""), "cut": whole[:len(whole)-6],
		"more": append(bytes.Clone(whole), 0), "too large": bytes.Replace(whole, []byte("1\nx"), []byte("9000000000\nx"), 1),
	} {
		_, err := receive(t, w, export)
		if _, isKnown := fault.As(err); !isKnown {
			t.Errorf("%s gives %v", name, err)
		}
	}

	// A file below a link takes the link's place, in the review as on the disk.
	review, err := receive(t, w, exportOf(modeLink, "d", "..", modeFile, "d/b", "x"))
	testmain.Must(t, err)
	if len(review.Changes) != 1 || review.Changes[0].Path != "d/b" || review.Message != "[2Jwords" {
		t.Fatalf("the review is %+v", review)
	}
	_, err = w.Apply(t.Context(), review.ID, Destination{Branch: "new", Worktree: filepath.Join(dir, "new")})
	testmain.Must(t, err)
	shell(t, dir, "test ! -e b; test ! -L new/d; test -f new/d/b")
}

func TestAFailedApplyLeavesNothing(t *testing.T) {
	w, dir := captured(t, "git init -q r; cd r; "+firstCommit+"; touch .git/worktrees")
	review, err := receive(t, w, exportOf(modeFile, "b", "x"))
	testmain.Must(t, err)
	if _, err = w.Apply(t.Context(), review.ID, Destination{Branch: "new", Worktree: filepath.Join(dir, "new")}); err == nil {
		t.Fatal("it was applied")
	}
	shell(t, dir, `test ! -e new; test -z "$(git -C r branch --list new)"`)
}

func TestARepositorysOwnPlacesForHooksAreFound(t *testing.T) {
	w, _ := captured(t, "git init -q r; cd r; touch check driver; ln -s ../../check .git/hooks/pre-push; "+firstCommit+
		"; git config core.hooksPath tools; git config include.path ../shared; git config merge.x.driver 'sh ./driver %A'")
	if got := strings.Join(w.HookPaths, " "); got != "check tools shared driver" {
		t.Errorf("they are %q", got)
	}
}

func FuzzExport(f *testing.F) {
	f.Add(exportOf(modeFile, "a/b", "x", modeLink, "c", "a"))
	f.Add([]byte("gone\x00"))
	f.Fuzz(func(t *testing.T, export []byte) {
		dir := t.TempDir()
		part, err := newExportReader(bytes.NewReader(export), dir, dir).next()
		if _, isKnown := fault.As(err); err != nil && !isKnown {
			t.Fatal(err)
		}
		for _, f := range part.files {
			if err == nil && (!filepath.IsLocal(f.path) || strings.Contains("/"+strings.ToLower(f.path)+"/", "/.git/")) {
				t.Fatalf("%q passes", f.path)
			}
		}
	})
}
