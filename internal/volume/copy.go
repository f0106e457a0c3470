package volume

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/linux"
)

// Copy makes a volume with the files of one that nothing uses, and reads each back. It changes nothing in that one.
// Going is asked before each file, and its error ends the copy.
func Copy(from, to string, limits Limits, uid, gid int, going func() error) error {
	source, err := os.OpenFile(filepath.Join(from, filesDir), openFlags|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := Create(to, limits, uid, gid); err != nil {
		return err
	}
	v, err := Open(to)
	if err != nil {
		return err
	}
	defer v.Close()
	if err := (copier{uid, gid, going}).folder(int(source.Fd()), v.files); err != nil {
		return err
	}
	return errors.Join(v.Reset(limits), unix.Fsync(v.ledger))
}

type copier struct {
	uid, gid int
	going    func() error
}

func (c copier) folder(from, to int) error {
	names, err := readNames(from)
	for i := 0; i < len(names) && err == nil; i++ {
		if err = c.going(); err == nil {
			err = c.entry(from, to, names[i])
		}
	}
	if err != nil {
		return err
	}
	return c.finish(from, to)
}

func (c copier) entry(from, to int, name string) error {
	stat, err := lstatAt(from, name)
	if err != nil || !isDir(stat) && stat.Mode&unix.S_IFMT != unix.S_IFREG { // no guest could see it
		return err
	}
	flags := openFlags | unix.O_RDWR | unix.O_CREAT | unix.O_EXCL
	if isDir(stat) {
		if err := unix.Mkdirat(to, name, 0o700); err != nil {
			return err
		}
		flags = openFlags
	}
	in, err := unix.Openat(from, name, openFlags, 0)
	if err != nil {
		return fmt.Errorf("reading %.100q: %w", name, err)
	}
	source := os.NewFile(uintptr(in), name)
	defer source.Close()
	out, err := unix.Openat(to, name, flags, 0o600)
	if err != nil {
		return fmt.Errorf("writing %.100q: %w", name, err)
	}
	target := os.NewFile(uintptr(out), name)
	defer target.Close()
	if isDir(stat) {
		return c.folder(in, out)
	}
	written, read := sha256.New(), sha256.New()
	if _, err := io.Copy(io.MultiWriter(target, written), source); err != nil {
		return err
	}
	if err := c.finish(in, out); err != nil {
		return err
	}
	if _, err := io.Copy(read, io.NewSectionReader(target, 0, maxSize)); err != nil || !bytes.Equal(read.Sum(nil), written.Sum(nil)) {
		return errors.Join(fmt.Errorf("%.100q does not read back as it was written", name), err)
	}
	return nil
}

// finish gives a copy its original's attributes and times.
func (c copier) finish(from, to int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(from, &stat); err != nil {
		return err
	}
	attrs := attrsOf(from, isDir(&stat))
	err := errors.Join(unix.Fsetxattr(to, attribute, attrs.encode(), 0), unix.Fchown(to, c.uid, c.gid),
		linux.SetFileTimes(to, [2]unix.Timespec{stat.Atim, stat.Mtim}), unix.Fsync(to))
	if err == nil && attrsOf(to, isDir(&stat)) != attrs {
		return ErrNoAttributes
	}
	return err
}
