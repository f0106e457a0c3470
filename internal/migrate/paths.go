package migrate

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// isWithin follows the links of as much of a path as exists.
func isWithin(path, folder string) bool {
	top, err := os.Stat(folder)
	if err != nil {
		return false
	}
	path, _ = filepath.Abs(path) // one that has no such form cannot be written either
	for {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
		if info, err := os.Stat(path); err == nil && os.SameFile(info, top) {
			return true
		}
		if path == filepath.Dir(path) {
			return false
		}
		path = filepath.Dir(path)
	}
}

// mirror makes the folders of a tree, if there is one, and has place make each file.
// A link to a folder counts as one, or what is removed from the copy would be removed through it.
func mirror(from, to string, place func(from, to string) error) error {
	entries, err := os.ReadDir(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = os.Mkdir(to, 0o700)
	}
	for i := 0; i < len(entries) && err == nil; i++ {
		name := entries[i].Name()
		if info, _ := os.Stat(filepath.Join(from, name)); info != nil && info.IsDir() {
			err = mirror(filepath.Join(from, name), filepath.Join(to, name), place)
		} else {
			err = place(filepath.Join(from, name), filepath.Join(to, name))
		}
	}
	return err
}
