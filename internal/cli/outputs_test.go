package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
)

func expectContent(t *testing.T, file, want string) {
	t.Helper()
	if got, err := os.ReadFile(file); err != nil || string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", filepath.Base(file), got, err, want)
	}
}

func tempRoot(t *testing.T) *os.Root {
	dir, err := os.OpenRoot(t.TempDir())
	must(t, err)
	t.Cleanup(func() { dir.Close() })
	return dir
}

func TestOnlyPlainNamesAreCopiedOut(t *testing.T) {
	for _, name := range []string{"chart.png", "a/b/c.tar.gz", "sales by région.csv", "a..b", "売上.png"} {
		if !isPlainName(name) {
			t.Errorf("%q is refused", name)
		}
	}
	for _, name := range []string{
		"", ".", "..", "../a", "a/../../b", "a/../b", "/etc/a", ".bashrc", "a/.git/config", "a\nb", "a\x00", "\x1b[2J", "gnp\u202e.sh", "\xff",
	} {
		if isPlainName(name) {
			t.Errorf("%q is taken", name)
		}
	}
}

func TestFilesShareOneBudgetAndAFailureLeavesTheOldFile(t *testing.T) {
	dir, left := tempRoot(t), int64(10)
	must(t, replaceFile(dir, "a/file", strings.NewReader("first"), &left))
	must(t, replaceFile(dir, "a/file", strings.NewReader("again"), &left))

	tooMuch := strings.NewReader("more than is left")
	if err := replaceFile(dir, "a/file", tooMuch, &left); err == nil || !strings.Contains(err.Error(), "disk limit") {
		t.Errorf("a file past the budget gave %v", err)
	}
	if read := tooMuch.Size() - int64(tooMuch.Len()); read > 1 {
		t.Errorf("%d bytes were read past the budget", read)
	}
	left = 10
	cut := io.MultiReader(strings.NewReader("ha"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if err := replaceFile(dir, "a/file", cut, &left); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a download that was cut gave %v", err)
	}

	expectContent(t, filepath.Join(dir.Name(), "a/file"), "again")
	if entries, _ := os.ReadDir(filepath.Join(dir.Name(), "a")); len(entries) != 1 {
		t.Errorf("the folder holds %v", entries)
	}
}

func TestOutputsAreNotWrittenThroughLinks(t *testing.T) {
	dir, outside, left := tempRoot(t), t.TempDir(), int64(100)
	precious := filepath.Join(outside, "precious")
	must(t, errors.Join(os.WriteFile(precious, []byte("kept"), 0o600), dir.Symlink(outside, "folder"), dir.Symlink(precious, "file")))
	if replaceFile(dir, "folder/precious", strings.NewReader("new"), &left) == nil {
		t.Error("a link to a folder outside was followed")
	}
	must(t, replaceFile(dir, "file", strings.NewReader("new"), &left))
	expectContent(t, filepath.Join(dir.Name(), "file"), "new")
	expectContent(t, precious, "kept")
}
