package volume

import (
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/linux"
)

const (
	maxLinks = 40
	// MaxDepth is the most folders that a path may lead through.
	MaxDepth   = 256
	uploadStep = 1 << 20
)

// ErrOutside is returned for a path, or a link on it, that leads out of the volume.
var ErrOutside = errors.New("the path leads out of the volume")

// ErrTooMany is returned for a listing of more entries than were asked for.
var ErrTooMany = errors.New("the listing has too many entries")

// Entry is a file with its path.
type Entry struct {
	Path string
	Info
	Target string
}

func entryOf(path string, file *File) (e Entry, err error) {
	e.Path = path
	if e.Info, err = file.Stat(); err == nil && file.kind == unix.S_IFLNK {
		e.Target, err = file.Target()
	}
	return e, err
}

func split(path string) []string {
	return slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
}

// lookup says how to resolve a path.
type lookup struct {
	// follow applies to the last name. Links before it are always followed.
	follow bool
	// parents, if set, are the attributes for folders that are missing.
	parents *Attrs
}

// resolve returns the folder that a path ends in, and the last name, which need
// not exist. The name is empty if the path means that folder itself.
func (v *Volume) resolve(path string, how lookup) (dir *File, name string, err error) {
	root, err := v.Root()
	if err != nil {
		return nil, "", err
	}
	// ".." goes back along these, never through the host's own entry.
	trail := []*File{root}
	defer func() {
		for _, file := range trail {
			if file != dir {
				file.Close()
			}
		}
	}()
	links := 0
	for names := split(path); len(names) > 0; {
		here, name := trail[len(trail)-1], names[0]
		names = names[1:]
		if name == ".." {
			if len(trail) == 1 {
				return nil, "", ErrOutside
			}
			here.Close()
			trail = trail[:len(trail)-1]
			continue
		}
		last := len(names) == 0
		child, err := here.Child(name)
		if errors.Is(err, unix.ENOENT) && !last && how.parents != nil {
			if child, err = here.Create(name, *how.parents, ""); errors.Is(err, unix.EEXIST) {
				child, err = here.Child(name)
			}
		}
		switch {
		case last && errors.Is(err, unix.ENOENT):
			return here, name, nil
		case err != nil:
			return nil, "", err
		case child.kind == unix.S_IFLNK && (!last || how.follow):
			target, err := child.Target()
			child.Close()
			if links++; links > maxLinks {
				err = unix.ELOOP
			} else if strings.HasPrefix(target, "/") {
				err = ErrOutside // it means a place in some guest
			}
			if err != nil {
				return nil, "", err
			}
			names = append(split(target), names...)
		case last:
			child.Close()
			return here, name, nil
		default:
			if trail = append(trail, child); child.kind != unix.S_IFDIR {
				return nil, "", unix.ENOTDIR
			}
			if len(trail) > MaxDepth {
				return nil, "", unix.ENAMETOOLONG
			}
		}
	}
	return trail[len(trail)-1], "", nil
}

// OpenPath opens what a path names. With follow, that is never a link.
func (v *Volume) OpenPath(path string, follow bool) (*File, error) {
	dir, name, err := v.resolve(path, lookup{follow: follow})
	if err != nil || name == "" {
		return dir, err
	}
	defer dir.Close()
	file, err := dir.Child(name)
	if err == nil && follow && file.kind == unix.S_IFLNK { // it has just been replaced
		file.Close()
		return nil, unix.ENOENT
	}
	return file, err
}

// Lstat describes a path. A link is described, not followed.
func (v *Volume) Lstat(path string) (Entry, error) {
	file, err := v.OpenPath(path, false)
	if err != nil {
		return Entry{}, err
	}
	defer file.Close()
	return entryOf(path, file)
}

// SetAttrs changes the owner or the mode at a path.
func (v *Volume) SetAttrs(path string, change AttrChange) (Entry, error) {
	file, err := v.OpenPath(path, true)
	if err != nil {
		return Entry{}, err
	}
	defer file.Close()
	if err := file.SetAttrs(change); err != nil {
		return Entry{}, err
	}
	return entryOf(path, file)
}

// List visits a folder's entries by name, and theirs down to depth, but fails rather than visit more
// than most. It goes into no link.
func (v *Volume) List(path string, depth, most int, visit func(Entry) error) error {
	dir, err := v.OpenPath(path, true)
	if err != nil {
		return err
	}
	defer dir.Close()
	if dir.kind != unix.S_IFDIR {
		return unix.ENOTDIR
	}
	return list(dir, path, min(depth, MaxDepth), &most, visit)
}

func list(dir *File, at string, depth int, left *int, visit func(Entry) error) error {
	names, err := readSomeNames(dir.fd, *left)
	if err != nil && !errors.Is(err, unix.ENOENT) { // one that has been removed is empty
		return err
	}
	*left -= len(names)
	slices.Sort(names)
	for _, name := range names {
		child, err := dir.Child(name)
		if errors.Is(err, unix.ENOENT) {
			continue
		}
		if err != nil {
			return err
		}
		entry, err := entryOf(path.Join(at, name), child)
		if err == nil {
			err = visit(entry)
		}
		if err == nil && depth > 1 && child.kind == unix.S_IFDIR {
			err = list(child, entry.Path, depth-1, left, visit)
		}
		if child.Close(); err != nil {
			return err
		}
	}
	return nil
}

// MakeDir makes a folder. With force it also makes its parents, and accepts one that is there.
func (v *Volume) MakeDir(path string, change AttrChange, force bool) (Entry, error) {
	attrs := change.Over(Attrs{unix.S_IFDIR | 0o755, DefaultUID, DefaultGID})
	var how lookup
	if force {
		how = lookup{true, &attrs}
	}
	dir, name, err := v.resolve(path, how)
	if err != nil {
		return Entry{}, err
	}
	defer dir.Close()
	var made *File
	if err = unix.EEXIST; name != "" {
		made, err = dir.Create(name, attrs, "")
	}
	if force && errors.Is(err, unix.EEXIST) {
		if made, err = v.OpenPath(path, true); err == nil && made.kind != unix.S_IFDIR {
			made.Close()
			err = unix.EEXIST
		}
	}
	if err != nil {
		return Entry{}, err
	}
	defer made.Close()
	if err := dir.Sync(); err != nil {
		return Entry{}, err
	}
	return entryOf(path, made)
}

// Put writes a whole file, which gets its name once it is on disk. With force
// it makes its parents, and replaces a file, whose owner and mode are the defaults.
func (v *Volume) Put(path string, content io.Reader, change AttrChange, force bool) (Entry, error) {
	how, flags := lookup{follow: true}, uint(linux.RenameNoReplace)
	if force {
		parents := AttrChange{UID: change.UID, GID: change.GID}.Over(Attrs{unix.S_IFDIR | 0o755, DefaultUID, DefaultGID})
		how.parents, flags = &parents, 0
	}
	dir, name, err := v.resolve(path, how)
	if err != nil {
		return Entry{}, err
	}
	defer dir.Close()
	if name == "" {
		return Entry{}, unix.EISDIR
	}
	attrs := Attrs{unix.S_IFREG | 0o644, DefaultUID, DefaultGID}
	if old, err := dir.Child(name); err == nil {
		if old.kind == unix.S_IFREG {
			attrs = old.currentAttrs()
		}
		if old.Close(); old.kind == unix.S_IFDIR {
			return Entry{}, unix.EISDIR
		}
		if !force {
			return Entry{}, unix.EEXIST
		}
	}

	var file *File
	err = v.change(func(l *ledger) (err error) {
		file, err = v.make(l, change.Over(attrs), "", func(f *File) error {
			return linux.Renameat2(v.trash, newName, v.trash, trashName(f.ino), 0)
		})
		return err
	})
	if err != nil {
		return Entry{}, err
	}
	defer file.Close()
	if _, err = io.CopyBuffer(io.NewOffsetWriter(file, 0), content, make([]byte, uploadStep)); err == nil {
		err = file.Sync()
	}
	if err == nil {
		err = v.change(func(l *ledger) error { return v.move(l, v.trash, trashName(file.ino), dir, name, flags) })
	}
	if err == nil {
		err = dir.Sync()
	}
	if err != nil {
		return Entry{}, err
	}
	return entryOf(path, file)
}

// RemoveAll removes what a path names, with all that is below it. It removes a link, not its target.
func (v *Volume) RemoveAll(path string) error {
	dir, name, err := v.resolve(path, lookup{})
	if err != nil {
		return err
	}
	defer dir.Close()
	if name == "" {
		return unix.EINVAL
	}
	err = v.change(func(l *ledger) error {
		discard := func(parent int, name string, stat *unix.Stat_t) error { return v.discard(l, parent, name, stat) }
		below, err := unix.Openat(dir.fd, name, openFlags|unix.O_DIRECTORY, 0)
		if err == nil {
			defer unix.Close(below)
			if err := walk(below, discard); err != nil {
				return err
			}
		}
		stat, err := lstatAt(dir.fd, name)
		if err != nil {
			return err
		}
		return discard(dir.fd, name, stat)
	})
	if err != nil {
		return err
	}
	return dir.Sync()
}
