package skill

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
)

// DefaultLock is apart from mcp.lock, whose mere presence has a gateway hold back the servers that it lacks.
const DefaultLock = "skills.lock"

// Pins are the skills of a lock file, by their folders' paths from its own.
type Pins struct {
	Path   string
	Skills map[string]lockfile.Skill
}

// LoadPins returns none for a file that does not exist. An empty path stands for DefaultLock.
func LoadPins(path string) (Pins, error) {
	pins := Pins{Path: cmp.Or(path, DefaultLock)}
	lock, err := lockfile.Load(pins.Path)
	if err == nil {
		pins.Skills = lock.Skills
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return pins, err
}

// Key returns what a folder is pinned under.
func (p Pins) Key(dir string) string { return relative(filepath.Dir(p.Path), dir) }

func relative(from, to string) string {
	from, _ = filepath.Abs(from) // without a working folder, no relative path has been opened
	to, _ = filepath.Abs(to)
	path, _ := filepath.Rel(from, to)
	return path
}

// IsInside reports whether the lock file is one of that skill's own files, and so says nothing of it.
func (p Pins) IsInside(dir string) bool { return filepath.IsLocal(relative(dir, p.Path)) }

// Gone returns the keys of the pins at or below some paths that are not among the folders found there.
func (p Pins) Gone(paths, found []string) (keys []string) {
	present := map[string]bool{}
	for _, dir := range found {
		present[p.Key(dir)] = true
	}
	for _, key := range slices.Sorted(maps.Keys(p.Skills)) {
		dir := filepath.Join(filepath.Dir(p.Path), key)
		if !present[key] && slices.ContainsFunc(paths, func(path string) bool { return filepath.IsLocal(relative(path, dir)) }) {
			keys = append(keys, key)
		}
	}
	return keys
}

// Pin returns its entry for a lock file.
func (s *Skill) Pin() lockfile.Skill {
	pin := lockfile.Skill{Digest: s.Digest, Files: map[string]string{}}
	for _, f := range s.Files {
		pin.Files[strings.ToValidUTF8(f.Path, "\ufffd")] = strings.ToValidUTF8(f.Digest, "\ufffd")
	}
	return pin
}

// Changes says how it differs from a pin, with a line for each file. The digest alone decides whether it does.
func (s *Skill) Changes(pin lockfile.Skill) (lines []string) {
	if pin.Digest == s.Digest {
		return nil
	}
	now := s.Pin().Files
	names := slices.AppendSeq(slices.Collect(maps.Keys(now)), maps.Keys(pin.Files))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		switch before, after := pin.Files[name], now[name]; {
		case before == "":
			lines = append(lines, fmt.Sprintf("%q is new", name))
		case after == "":
			lines = append(lines, fmt.Sprintf("%q is gone", name))
		case before != after:
			lines = append(lines, fmt.Sprintf("%q has changed", name))
		}
	}
	if lines == nil {
		return []string{"its digest has changed"}
	}
	return lines
}
