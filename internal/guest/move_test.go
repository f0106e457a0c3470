package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// tree describes a folder by all that a move must keep.
func tree(t *testing.T, dir string) (lines []string) {
	t.Helper()
	files := os.DirFS(dir)
	must(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		must(t, err)
		info, err := entry.Info()
		must(t, err)
		line := fmt.Sprint(name, " ", info.Mode())
		if target, err := fs.ReadLink(files, name); err == nil {
			line += " " + target
		} else if line += " " + info.ModTime().String(); info.Mode().IsRegular() {
			content, err := fs.ReadFile(files, name)
			must(t, err)
			line += " " + string(content)
		}
		lines = append(lines, line)
		return nil
	}))
	return lines
}

func makeTree(t *testing.T) {
	t.Chdir(t.TempDir())
	past := time.Unix(1e9, 0)
	must(t, errors.Join(
		os.MkdirAll("from/empty", 0o750), os.Mkdir("target", 0o700),
		os.WriteFile("from/run.sh", []byte("true"), 0o751), os.WriteFile("from/.hidden", []byte("x"), 0o400),
		os.Symlink("nowhere", "from/dangling"), os.Symlink("..", "from/up"),
		os.Chtimes("from/run.sh", past, past), os.Chtimes("from", past, past),
	))
}

func expectEntries(t *testing.T, dir string, want int) {
	t.Helper()
	if entries, err := os.ReadDir(dir); err != nil || len(entries) != want {
		t.Errorf("%s holds %v (%v), want %d entries", dir, entries, err, want)
	}
}

func TestAMoveKeepsContentModesTimesAndLinks(t *testing.T) {
	makeTree(t)
	want := tree(t, "from")
	must(t, moveAcrossMounts("from", "target/to"))
	if got := tree(t, "target/to"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	expectEntries(t, ".", 1)
	expectEntries(t, "target", 1)
}

func TestAMoveReplacesAFile(t *testing.T) {
	makeTree(t)
	must(t, os.WriteFile("target/to", []byte("the old content"), 0o600))
	must(t, moveAcrossMounts("from/run.sh", "target/to"))
	if got, err := os.ReadFile("target/to"); err != nil || string(got) != "true" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAFailedMoveChangesNothing(t *testing.T) {
	for name, obstruct := range map[string]func() error{
		"a special file":      func() error { return unix.Mkfifo("from/pipe", 0o600) },
		"a folder in the way": func() error { return os.MkdirAll("target/to/taken", 0o700) },
	} {
		t.Run(name, func(t *testing.T) {
			makeTree(t)
			must(t, obstruct())
			source, target := tree(t, "from"), tree(t, "target")[1:]
			if moveAcrossMounts("from", "target/to") == nil {
				t.Error("the move succeeded")
			}
			if !slices.Equal(tree(t, "from"), source) || !slices.Equal(tree(t, "target")[1:], target) {
				t.Errorf("it left %q", tree(t, "."))
			}
		})
	}
}
