package container

import (
	"errors"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// restorer makes each file anew, by one name in a folder that it has itself
// made and holds open. So nothing in a layer can lead it elsewhere.
type restorer struct {
	disk int
	ids  idRange
	from layer
	// open are the folders above the next entry.
	open []openDir
	// spare lists the extra names, in workDir, by which later names are linked to a file.
	spare []string
}

type openDir struct {
	entry
	fd int
}

// restoreLayer makes the upper folder of a disk that has an empty work folder.
func restoreLayer(disk int, ids idRange, from layer) error {
	r := &restorer{disk: disk, ids: ids, from: from}
	defer func() {
		for _, dir := range r.open {
			unix.Close(dir.fd)
		}
		for _, name := range r.spare {
			_ = unix.Unlinkat(disk, name, 0) // at worst the file counts one more link
		}
	}()
	for {
		e, err := from.next()
		if errors.Is(err, io.EOF) {
			if len(r.open) == 0 {
				return errLayer
			}
			return r.leave(0)
		}
		if err == nil {
			err = e.check(len(r.open))
		}
		if err == nil {
			err = r.leave(e.Depth)
		}
		if err == nil {
			err = r.restore(e)
		}
		if err != nil {
			return err
		}
	}
}

// place returns where an entry goes, once all folders but those above it have been left.
func (r *restorer) place(e entry) (parent int, name string) {
	if e.Depth == 0 {
		return r.disk, upperDir
	}
	return r.open[e.Depth-1].fd, e.Name
}

// leave finishes the folders at a depth and below. Until then a default ACL would pass to their files.
func (r *restorer) leave(depth int) error {
	for len(r.open) > depth {
		dir := r.open[len(r.open)-1]
		r.open = r.open[:len(r.open)-1]
		err := r.describe(dir.entry, dir.fd)
		unix.Close(dir.fd)
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *restorer) restore(e entry) (err error) {
	parent, name := r.place(e)
	spare := workDir + "/" + strconv.Itoa(e.Inode)
	if e.Again {
		return unix.Linkat(r.disk, spare, parent, name, 0)
	}
	fd := -1
	switch e.kind() {
	case unix.S_IFDIR:
		if err = unix.Mkdirat(parent, name, 0o700); err == nil {
			fd, err = unix.Openat(parent, name, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		}
		if err == nil {
			r.open = append(r.open, openDir{e, fd})
		}
		return err
	case unix.S_IFREG:
		if fd, err = unix.Openat(parent, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600); err == nil {
			file := os.NewFile(uintptr(fd), "a file of the guest")
			defer file.Close()
			err = r.fill(file, e)
		}
	case unix.S_IFLNK:
		err = unix.Symlinkat(e.Target, parent, name)
	case unix.S_IFIFO, unix.S_IFSOCK, unix.S_IFCHR:
		err = unix.Mknodat(parent, name, e.kind(), 0) // device 0 is a whiteout
	default:
		err = errLayer
	}
	if err == nil {
		err = r.describe(e, fd)
	}
	if err == nil && e.Inode != 0 {
		r.spare = append(r.spare, spare)
		err = unix.Linkat(parent, name, r.disk, spare, 0)
	}
	return err
}

func (r *restorer) fill(file *os.File, e entry) error {
	for _, part := range e.Extents {
		if err := r.from.copyExtent(io.NewOffsetWriter(file, part.Start), part); err != nil {
			return err
		}
	}
	return file.Truncate(e.Size)
}

// describe sets all but a file's content. The owner comes first, since a new one clears setuid and capabilities.
func (r *restorer) describe(e entry, fd int) error {
	parent, name := r.place(e)
	err := unix.Fchownat(parent, name, int(r.ids.toHost(e.UID)), int(r.ids.toHost(e.GID)), unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && e.kind() != unix.S_IFLNK {
		err = unix.Fchmodat(parent, name, e.Mode&0o7777, 0)
	}
	for _, a := range e.Attributes {
		if err == nil && isKept(a.Name) {
			err = unix.Fsetxattr(fd, a.Name, a.withIDs(r.ids.toHost), 0)
		}
	}
	if err != nil {
		return err
	}
	modified := unix.Timespec{Sec: e.Seconds, Nsec: e.Nanos}
	return unix.UtimesNanoAt(parent, name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}
