package volume

import (
	"cmp"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/linux"
)

// newName is where in the trash a file is made, so that none is ever seen without its attributes.
const newName = "new"

// check lets through one plain name in a real folder.
func (f *File) check(name string) error {
	switch {
	case f.kind != unix.S_IFDIR:
		return unix.ENOTDIR
	case f.volume == nil:
		return unix.ENOENT
	case name == "" || name == "." || name == ".." || strings.Contains(name, "/"):
		return unix.EINVAL
	}
	return nil
}

// Child opens an entry of a folder.
func (f *File) Child(name string) (*File, error) {
	if err := f.check(name); err != nil {
		return nil, err
	}
	return f.volume.open(f.fd, name)
}

// Has reports whether a name in this folder still means child.
func (f *File) Has(name string, child *File) bool {
	if f.check(name) != nil {
		return false
	}
	stat, err := lstatAt(f.fd, name)
	return err == nil && stat.Ino == child.ino
}

// Names lists a folder.
func (f *File) Names() ([]string, error) {
	if f.volume == nil {
		return nil, nil
	}
	names, err := readNames(f.fd)
	if errors.Is(err, unix.ENOENT) {
		err = nil // it has been removed
	}
	return names, err
}

// Create adds an entry to a folder. Only a link has a target.
func (f *File) Create(name string, attrs Attrs, target string) (child *File, err error) {
	if err := f.check(name); err != nil {
		return nil, err
	}
	err = f.volume.change(func(l *ledger) error {
		if _, err := lstatAt(f.fd, name); err == nil {
			return unix.EEXIST
		}
		child, err = f.volume.make(l, attrs, target, func(*File) error {
			return l.resizing(f.fd, func() error {
				return renameAt(f.volume.trash, newName, f.fd, name, linux.RenameNoReplace)
			})
		})
		return err
	})
	return child, err
}

// make makes a file at newName, and has place move it from there.
func (v *Volume) make(l *ledger, attrs Attrs, target string, place func(*File) error) (_ *File, err error) {
	if err := v.need(l, Usage{inBlocks(int64(len(target))), 1}); err != nil {
		return nil, err
	}
	var fd, removal int
	switch attrs.Type() {
	case unix.S_IFDIR:
		if removal, err = unix.AT_REMOVEDIR, unix.Mkdirat(v.trash, newName, 0o700); err == nil {
			fd, err = unix.Openat(v.trash, newName, openFlags, 0)
		}
	case unix.S_IFREG, unix.S_IFLNK:
		fd, err = unix.Openat(v.trash, newName, openFlags|unix.O_CREAT|unix.O_EXCL, 0o600)
	default:
		return nil, unix.EPERM
	}
	file := &File{volume: v, fd: fd, writer: -1, kind: attrs.Type()}
	var stat unix.Stat_t
	if err == nil {
		if err = file.initialise(attrs, target, &stat); err == nil {
			err = place(file)
		}
		if err != nil {
			unix.Close(fd)
		}
	}
	if err != nil {
		_ = unix.Unlinkat(v.trash, newName, removal)
		return nil, err
	}
	l.add(&stat)
	return file, nil
}

func (f *File) initialise(attrs Attrs, target string, stat *unix.Stat_t) error {
	if target != "" {
		fd, err := unix.Openat(f.volume.trash, newName, openFlags|unix.O_WRONLY, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		if _, err := unix.Write(fd, []byte(target)); err != nil {
			return err
		}
	}
	if err := unix.Fstat(f.fd, stat); err != nil {
		return err
	}
	if f.ino = stat.Ino; int(stat.Uid) != f.volume.uid {
		if err := unix.Fchown(f.fd, f.volume.uid, f.volume.gid); err != nil {
			return err
		}
	}
	if err := unix.Flock(f.fd, unix.LOCK_SH|unix.LOCK_NB); err != nil {
		return err
	}
	return unix.Fsetxattr(f.fd, attribute, attrs.encode(), 0)
}

// Remove takes out an empty folder if dir is set, and otherwise anything but a folder.
func (f *File) Remove(name string, dir bool) error {
	if err := f.check(name); err != nil {
		return err
	}
	return f.volume.change(func(l *ledger) error {
		stat, err := lstatAt(f.fd, name)
		switch {
		case err != nil:
			return err
		case dir && !isDir(stat):
			return unix.ENOTDIR
		case !dir && isDir(stat):
			return unix.EISDIR
		}
		return f.volume.discard(l, f.fd, name, stat)
	})
}

// Rename moves an entry, with the flags of renameat2.
func (f *File) Rename(name string, to *File, newName string, flags uint) error {
	for _, err := range []error{f.check(name), to.check(newName)} {
		if err != nil {
			return err
		}
	}
	if flags&^(linux.RenameNoReplace|linux.RenameExchange) != 0 {
		return unix.EINVAL
	}
	return f.volume.change(func(l *ledger) error {
		move := func() error { return f.volume.move(l, f.fd, name, to, newName, flags) }
		if f.ino == to.ino {
			return move()
		}
		// The other folder may grow.
		if err := f.volume.need(l, Usage{}); err != nil {
			return err
		}
		return l.resizing(f.fd, move)
	})
}

// renameAt needs the ledger's lock, which stands in for RENAME_NOREPLACE where a network's file system takes no flags.
func renameAt(from int, name string, to int, newName string, flags uint) error {
	err := linux.Renameat2(from, name, to, newName, flags)
	if flags != linux.RenameNoReplace || !errors.Is(err, unix.EINVAL) {
		return err
	}
	if _, err := lstatAt(to, newName); !errors.Is(err, unix.ENOENT) {
		return cmp.Or(err, error(unix.EEXIST))
	}
	return linux.Renameat2(from, name, to, newName, 0)
}

// move renames into a folder, and sends what it replaces to the trash.
func (v *Volume) move(l *ledger, from int, name string, to *File, newName string, flags uint) error {
	rename := func() error {
		return l.resizing(to.fd, func() error { return renameAt(from, name, to.fd, newName, flags) })
	}
	source, err := lstatAt(from, name)
	if err != nil {
		return err
	}
	replaced, err := lstatAt(to.fd, newName)
	if err != nil || flags != 0 || replaced.Ino == source.Ino {
		return rename()
	}
	if isDir(replaced) {
		if err = rename(); err == nil {
			l.remove(replaced)
		}
		return err
	}
	// A second name first, so that there is no moment without a file at newName.
	if err := unix.Linkat(to.fd, newName, v.trash, trashName(replaced.Ino), 0); err != nil {
		return err
	}
	defer v.reap(l, trashName(replaced.Ino))
	return rename()
}
