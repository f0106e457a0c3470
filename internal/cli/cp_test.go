package cli

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/client"
)

// sameTree answers every listing with the same entries, and every read with the same bytes.
type sameTree struct {
	entries []client.Entry
	content string
}

func (s sameTree) List(context.Context, string) ([]client.Entry, error) { return s.entries, nil }

func (s sameTree) Open(context.Context, string) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader(s.content)), nil
}

func TestNothingThatAGuestListsLeavesTheDestination(outer *testing.T) {
	quiet, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	must(outer, err)
	defer func(before *os.File) { os.Stderr = before; quiet.Close() }(os.Stderr)
	os.Stderr = quiet

	rapid.Check(outer, func(t *rapid.T) {
		top := outer.TempDir()
		destination := filepath.Join(top, "destination")
		must(t, os.Mkdir(destination, 0o700))
		must(t, os.Symlink(top, filepath.Join(destination, "link")))
		root, err := os.OpenRoot(destination)
		must(t, err)
		defer root.Close()

		entries := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) client.Entry {
			return client.Entry{
				Name: rapid.SampledFrom([]string{"a", ".b", "link", "link/a", "..", "../a", ".", "", top + "/a", "a\n"}).Draw(t, "name"),
				Mode: rapid.SampledFrom([]fs.FileMode{0o644, 0o777 | fs.ModeSetuid, fs.ModeDir, fs.ModeSymlink}).Draw(t, "mode"), Target: top,
			}
		}), 1, 5).Draw(t, "entries")
		e := extraction{from: sameTree{entries, "text"}, to: root, left: 8 * entryCost}
		_ = e.folder(context.Background(), "/out", ".", 0) // it may refuse

		must(t, filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error {
			must(t, err)
			info, err := entry.Info()
			must(t, err)
			inside := name == top || strings.HasPrefix(name+"/", destination+"/")
			if !inside || info.Mode()&^(fs.ModePerm|fs.ModeDir) != 0 && name != destination+"/link" || name != printable(name) {
				t.Fatalf("it made %q, %v", name, info.Mode())
			}
			return nil
		}))
	})
}

func TestATreeWithNoEndIsGivenUp(t *testing.T) {
	for want, tree := range map[string]sameTree{
		"deep":       {entries: []client.Entry{{Name: "a", Mode: fs.ModeDir}}},
		"--max-size": {entries: []client.Entry{{Name: "a"}}, content: strings.Repeat("x", 1<<20)},
	} {
		e := extraction{from: tree, to: tempRoot(t), left: 1 << 20}
		if err := e.folder(t.Context(), "/", ".", 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
