package template

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func importBytes(t *testing.T, c *Cache, file string, contents []byte) Image {
	t.Helper()
	must(t, os.WriteFile(file+".new", contents, 0o600))
	must(t, os.Rename(file+".new", file))
	image, err := c.Import(file)
	must(t, err)
	expectImage(t, c, image, contents)
	return image
}

func TestImportFollowsAReplacedFile(t *testing.T) {
	c := &Cache{Dir: t.TempDir()}
	file := filepath.Join(t.TempDir(), "guest.erofs")
	first := importBytes(t, c, file, erofs("one"))
	importBytes(t, c, file, erofs("two"))
	expectImage(t, c, first, erofs("one"))
	expectEmpty(t, c.path("imports", ".*"))
}

func TestImportNeverReplacesAnImage(t *testing.T) {
	c := &Cache{Dir: t.TempDir()}
	before, err := os.Stat(importBytes(t, c, filepath.Join(t.TempDir(), "a"), erofs("same")).Path)
	must(t, err)
	after, err := os.Stat(importBytes(t, c, filepath.Join(t.TempDir(), "b"), erofs("same")).Path)
	must(t, err)
	if !os.SameFile(before, after) {
		t.Error("the image's file was replaced")
	}
	expectEmpty(t, c.path("imports", ".*"))
}

func TestImportTrustsItsRecordOfAnUnchangedFile(t *testing.T) {
	c := &Cache{Dir: t.TempDir()}
	file := filepath.Join(t.TempDir(), "guest.erofs")
	first := importBytes(t, c, file, erofs("one"))
	records, err := filepath.Glob(c.path("imports", "*.json"))
	must(t, err)
	before, err := os.Stat(records[0])
	must(t, err)

	again, err := c.Import(file)
	must(t, err)
	after, err := os.Stat(records[0])
	must(t, err)
	if again != first || !os.SameFile(before, after) {
		t.Error("the file was imported anew")
	}

	must(t, os.Remove(first.Path))
	again, err = c.Import(file)
	must(t, err)
	expectImage(t, c, again, erofs("one"))
}

func TestImportRefusesOtherFiles(t *testing.T) {
	c := &Cache{Dir: t.TempDir()}
	file := filepath.Join(t.TempDir(), "guest.erofs")
	if _, err := c.Import(file); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Import of a missing file = %v", err)
	}
	for _, size := range []int{0, erofsMagicOffset + 2, 4096} {
		must(t, os.WriteFile(file, make([]byte, size), 0o600))
		if _, err := c.Import(file); err == nil || !strings.Contains(err.Error(), "not an EROFS image") {
			t.Errorf("Import of %d zeros = %v", size, err)
		}
	}
	expectEmpty(t, c.path("*", "*"))
}
