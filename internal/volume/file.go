package volume

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/linux"
)

const (
	attribute = "user.caisson"
	// maxSize keeps sums of sizes from overflowing.
	maxSize = 1 << 60
)

// Attrs are a file's as a guest sees them. Mode includes the type.
type Attrs struct{ Mode, UID, GID uint32 }

// Type is S_IFREG, S_IFDIR or S_IFLNK.
func (a Attrs) Type() uint32 { return a.Mode & unix.S_IFMT }

func (a Attrs) encode() []byte { return fmt.Appendf(nil, "%o %d %d", a.Mode, a.UID, a.GID) }

// attrsOf gives defaults to a file that was put there by hand.
func attrsOf(fd int, dir bool) (a Attrs) {
	var encoded [64]byte
	n, err := unix.Fgetxattr(fd, attribute, encoded[:])
	if err == nil {
		_, err = fmt.Sscanf(string(encoded[:n]), "%o %d %d", &a.Mode, &a.UID, &a.GID)
	}
	switch {
	case err == nil && (dir && a.Type() == unix.S_IFDIR || !dir && (a.Type() == unix.S_IFREG || a.Type() == unix.S_IFLNK)):
		return a
	case dir:
		return Attrs{unix.S_IFDIR | 0o755, DefaultUID, DefaultGID}
	}
	return Attrs{unix.S_IFREG | 0o644, DefaultUID, DefaultGID}
}

// Info describes a file.
type Info struct {
	Attrs
	Ino, Links                  uint64
	Size, Blocks                int64
	Accessed, Modified, Changed unix.Timespec
}

// File is an open file, folder or link. It stays the same one if it is renamed or removed.
type File struct {
	// volume is nil for a file in memory.
	volume *Volume
	fd     int
	ino    uint64
	kind   uint32

	mu sync.Mutex // guards the fields below
	// writer is opened at the first write, or is -1.
	writer int
	// attrs are those of a file in memory.
	attrs Attrs
}

func (v *Volume) open(dir int, name string) (*File, error) {
	for range 16 {
		fd, err := unix.Openat(dir, name, openFlags, 0)
		if err != nil {
			return nil, err
		}
		var stat unix.Stat_t
		if err = unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB); err == nil {
			err = unix.Fstat(fd, &stat)
		}
		if err == nil && (isDir(&stat) || stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Nlink > 0) {
			return &File{volume: v, fd: fd, writer: -1, ino: stat.Ino, kind: attrsOf(fd, isDir(&stat)).Type()}, nil
		}
		// It was reaped before the lock was had, and no longer counts. Another may have its name by now.
		unix.Close(fd)
	}
	return nil, unix.ENOENT
}

// InMemory returns a file that belongs to no volume, and counts as the memory
// of whoever writes it. A folder of this kind is empty, and takes no entries.
func InMemory(attrs Attrs) (*File, error) {
	fd, err := linux.MemfdCreate("volume", linux.MemfdCloseOnExec)
	if err != nil {
		return nil, err
	}
	return &File{fd: fd, writer: fd, kind: attrs.Type(), attrs: attrs}, nil
}

// IsInMemory reports whether InMemory made it.
func (f *File) IsInMemory() bool { return f.volume == nil }

// Type is S_IFREG, S_IFDIR or S_IFLNK.
func (f *File) Type() uint32 { return f.kind }

// Ino is its inode number on the host, or zero in memory.
func (f *File) Ino() uint64 { return f.ino }

// Close releases it.
func (f *File) Close() {
	if f.writer >= 0 && f.writer != f.fd {
		unix.Close(f.writer)
	}
	unix.Close(f.fd)
	if f.volume != nil && f.kind != unix.S_IFDIR {
		f.volume.reapClosed(f.ino)
	}
}

// Descriptor returns a new descriptor, through which only a file in memory can be written.
func (f *File) Descriptor() (int, error) { return unix.Dup(f.fd) }

func (f *File) currentAttrs() Attrs {
	if f.volume != nil {
		return attrsOf(f.fd, f.kind == unix.S_IFDIR)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.attrs
}

// Stat describes it.
func (f *File) Stat() (Info, error) {
	var s unix.Stat_t
	err := unix.Fstat(f.fd, &s)
	return Info{f.currentAttrs(), s.Ino, uint64(s.Nlink), s.Size, s.Blocks, s.Atim, s.Mtim, s.Ctim}, err
}

// AttrChange names the attributes to set. Mode is the permissions alone.
type AttrChange struct {
	Mode *uint32 `json:"mode"`
	UID  *uint32 `json:"uid"`
	GID  *uint32 `json:"gid"`
}

// Over returns the attributes as changed.
func (c AttrChange) Over(a Attrs) Attrs {
	if c.Mode != nil {
		a.Mode = a.Type() | *c.Mode&0o7777
	}
	if c.UID != nil {
		a.UID = *c.UID
	}
	if c.GID != nil {
		a.GID = *c.GID
	}
	return a
}

// SetAttrs changes its owner or its mode.
func (f *File) SetAttrs(change AttrChange) error {
	if f.volume == nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.attrs = change.Over(f.attrs)
		return nil
	}
	return f.volume.change(func(*ledger) error {
		return unix.Fsetxattr(f.fd, attribute, change.Over(f.currentAttrs()).encode(), 0)
	})
}

// SetTimes takes the times of access and of modification, as utimensat does.
func (f *File) SetTimes(times [2]unix.Timespec) error {
	set := func(*ledger) error { return linux.SetFileTimes(f.fd, times) }
	if f.volume == nil {
		return set(nil)
	}
	return f.volume.change(set)
}

// ReadAt implements io.ReaderAt.
func (f *File) ReadAt(buffer []byte, offset int64) (done int, err error) {
	for done < len(buffer) {
		n, err := unix.Pread(f.fd, buffer[done:], offset+int64(done))
		if err != nil {
			return done, err
		}
		if n == 0 {
			return done, io.EOF
		}
		done += n
	}
	return done, nil
}

// Target returns where a link points.
func (f *File) Target() (string, error) {
	target := make([]byte, unix.PathMax)
	n, err := f.ReadAt(target, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return string(target[:n]), err
}

func (f *File) writerFD() (fd int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.writer < 0 {
		path := strconv.Itoa(f.fd)
		if f.volume.Descriptors == 0 {
			path = "/proc/self/fd/" + path
		}
		f.writer, err = unix.Openat(f.volume.Descriptors, path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	}
	return f.writer, err
}

// growing runs what may make the file reach to end, if there is room for that.
// It holds the lock meanwhile, or another's truncation could make a write grow the file unseen.
func (f *File) growing(end int64, do func(fd int) error) error {
	if end < 0 || end > maxSize {
		return unix.EFBIG
	}
	fd, err := f.writerFD()
	if err != nil {
		return err
	}
	if f.volume == nil {
		return do(fd)
	}
	return f.volume.change(func(l *ledger) error {
		var stat unix.Stat_t
		err := unix.Fstat(fd, &stat)
		if more := inBlocks(end) - cost(&stat); err == nil && more > 0 {
			err = f.volume.need(l, Usage{Bytes: more})
		}
		if err != nil {
			return err
		}
		return l.resizing(fd, func() error { return do(fd) })
	})
}

// WriteAt implements io.WriterAt. It writes nothing if the whole would pass the quota.
func (f *File) WriteAt(data []byte, offset int64) (done int, err error) {
	err = f.growing(offset+int64(len(data)), func(fd int) error {
		for done < len(data) {
			n, err := unix.Pwrite(fd, data[done:], offset+int64(done))
			if err != nil {
				return err
			}
			done += n
		}
		return nil
	})
	return done, err
}

// Truncate sets its length.
func (f *File) Truncate(size int64) error {
	return f.growing(size, func(fd int) error { return unix.Ftruncate(fd, size) })
}

// Allocate is fallocate without flags.
func (f *File) Allocate(offset, length int64) error {
	return f.growing(offset+length, func(fd int) error { return linux.Fallocate(fd, 0, offset, length) })
}

// Sync returns when it is on disk.
func (f *File) Sync() error { return unix.Fsync(f.fd) }
