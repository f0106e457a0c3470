package skill

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Find returns the folders of the skills that each path is or holds, each skill once. A path may be a SKILL.md.
// If a path has none, the error is a NoneError, and those of the others are still returned.
func Find(paths ...string) (dirs []string, err error) {
	f := finder{seen: map[string]bool{}}
	for _, path := range paths {
		info, failed := os.Stat(path)
		if failed != nil {
			return nil, failed
		}
		if !info.IsDir() && !IsManifest(path) {
			return nil, fmt.Errorf("%s is neither a folder nor a %s; unpack an archive first", path, ManifestName)
		}
		if !info.IsDir() {
			path = filepath.Dir(path)
		}
		found, failed := f.search(filepath.Clean(path), true)
		if failed != nil {
			return nil, failed
		}
		if !found {
			err = NoneError(path)
		}
	}
	return f.dirs, err
}

// NoneError is a folder without a skill.
type NoneError string

func (e NoneError) Error() string { return "there is no " + ManifestName + " in or below " + string(e) }

type finder struct {
	dirs []string
	// seen says of each folder that was searched, by its real path, whether it had a skill.
	seen map[string]bool
}

// search follows the links by which skills are installed: one to a skill, and one that is named skills.
// Any other could lead through the whole host.
func (f *finder) search(dir string, descend bool) (found bool, err error) {
	resolved, err := realPath(dir)
	if found, searched := f.seen[resolved]; searched || err != nil {
		return found, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return !entry.IsDir() && IsManifest(entry.Name()) }) {
		f.dirs, f.seen[resolved] = append(f.dirs, dir), true
		return true, nil
	}
	if !descend {
		return false, nil
	}
	f.seen[resolved] = false
	for _, entry := range entries {
		below, has := filepath.Join(dir, entry.Name()), false
		switch name := entry.Name(); {
		case name == ".git" || name == "node_modules":
		case entry.IsDir():
			has, err = f.search(below, true)
		case entry.Type() == fs.ModeSymlink && isFolder(below):
			has, err = f.search(below, name == "skills")
		}
		if found = found || has; err != nil {
			return false, err
		}
	}
	f.seen[resolved] = found
	return found, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func realPath(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}
