package volume

import (
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/linux"
)

// A file that is open holds its blocks, named or not. So whoever opens one
// shares a lock on it, and a removed file waits in the trash until that lock is
// free. The kernel frees it when a process dies.

func trashName(ino uint64) string { return strconv.FormatUint(ino, 10) }

// reap frees an entry of the trash, unless it is open.
func (v *Volume) reap(l *ledger, name string) {
	fd, err := unix.Openat(v.trash, name, openFlags|unix.O_RDWR, 0) // NFS gives an exclusive lock only to a writer
	if err != nil {
		fd, err = unix.Openat(v.trash, name, openFlags, 0)
	}
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	switch {
	case unix.Fstat(fd, &stat) != nil:
	// These two are left by a process that died in a change, and a recount follows.
	case isDir(&stat):
		_ = unix.Unlinkat(v.trash, name, unix.AT_REMOVEDIR)
	case stat.Nlink > 1:
		_ = unix.Unlinkat(v.trash, name, 0)
	case unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) == nil && unix.Unlinkat(v.trash, name, 0) == nil:
		l.remove(&stat)
	}
}

func (v *Volume) emptyTrash(l *ledger) {
	names, _ := readNames(v.trash) // what stays is still counted
	for _, name := range names {
		v.reap(l, name)
	}
}

// reapClosed frees a file that has just been closed, if it has no name.
func (v *Volume) reapClosed(ino uint64) {
	if _, err := lstatAt(v.trash, trashName(ino)); err == nil {
		_ = v.locked(func(l *ledger) error { // else it goes when room is short
			v.reap(l, trashName(ino))
			return nil
		})
	}
}

// discard takes an entry out of a folder.
func (v *Volume) discard(l *ledger, dir int, name string, stat *unix.Stat_t) error {
	return l.resizing(dir, func() error {
		if isDir(stat) {
			err := unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
			if err == nil {
				l.remove(stat)
			}
			return err
		}
		err := linux.Renameat2(dir, name, v.trash, trashName(stat.Ino), 0)
		if err == nil {
			v.reap(l, trashName(stat.Ino))
		}
		return err
	})
}
