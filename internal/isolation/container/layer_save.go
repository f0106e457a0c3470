package container

import (
	"bufio"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// maxAttribute is Linux's limit on a value, and on a file's list of names.
const maxAttribute = 64 << 10

// maxListed bounds the memory of the names that a walk holds, each counted with nameOverhead.
// Hard links let a disk have far more names than files.
const maxListed, nameOverhead = 128 << 20, 32

var zeros [32 << 10]byte

// saver walks a layer that nothing is changing. It names one file at a time,
// relative to its folder, and so resolves none of the guest's links.
type saver struct {
	ids    idRange
	index  *gob.Encoder
	data   *bufio.Writer
	inodes map[uint64]int
	space  []byte
	// attributeRoom is how many more bytes of attributes it takes. ext4 stores
	// equal ones once, so a small disk can hold more than the host has room for.
	attributeRoom int64
	// listed is what counts against maxListed.
	listed int
}

// saveLayer writes the upper folder of a disk of that size to dir.
func saveLayer(disk int, size int64, ids idRange, dir string) (err error) {
	var writers [2]*bufio.Writer
	for i, name := range []string{indexFile, dataFile} {
		file, openErr := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if openErr != nil {
			return openErr
		}
		writers[i] = bufio.NewWriterSize(struct{ io.Writer }{file}, 256<<10)
		defer func() { err = errors.Join(err, writers[i].Flush(), file.Close()) }()
	}
	s := &saver{
		ids: ids, index: gob.NewEncoder(writers[0]), data: writers[1],
		inodes: map[uint64]int{}, space: make([]byte, maxAttribute), attributeRoom: size,
	}
	if err := s.index.Encode(layerVersion); err != nil {
		return err
	}
	return s.save(disk, upperDir, 0)
}

func (s *saver) save(parent int, name string, depth int) error {
	if depth > maxDepth {
		return fault.New(fault.TooLarge, "the sandbox cannot be saved while it has folders more than %d deep", maxDepth)
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	e := entry{
		Depth: depth, Name: name, Mode: stat.Mode, UID: s.ids.toGuest(stat.Uid), GID: s.ids.toGuest(stat.Gid),
		Seconds: stat.Mtim.Sec, Nanos: stat.Mtim.Nsec,
	}
	// The overlay's whiteouts share an inode only to save space.
	if stat.Nlink > 1 && e.kind() != unix.S_IFDIR && e.kind() != unix.S_IFCHR {
		if e.Inode, e.Again = s.inodes[stat.Ino]; e.Again {
			return s.index.Encode(e)
		}
		e.Inode = len(s.inodes) + 1
		s.inodes[stat.Ino] = e.Inode
	}
	switch e.kind() {
	case unix.S_IFREG, unix.S_IFDIR:
		return s.saveContent(parent, e, stat.Size)
	case unix.S_IFLNK:
		n, err := unix.Readlinkat(parent, name, s.space)
		if err != nil {
			return err
		}
		e.Target = string(s.space[:n])
	}
	return s.index.Encode(e)
}

func (s *saver) saveContent(parent int, e entry, size int64) error {
	fd, err := unix.Openat(parent, e.Name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "a file of the guest")
	defer file.Close()
	if e.Attributes, err = s.attributes(fd); err != nil {
		return err
	}
	var names []string
	if e.kind() == unix.S_IFDIR {
		defer func(above int) { s.listed = above }(s.listed)
		names, err = s.list(file)
	} else {
		e.Size = size
		e.Extents, err = dataExtents(fd, size)
	}
	if err == nil {
		err = s.index.Encode(e)
	}
	if err != nil {
		return err
	}
	for _, part := range e.Extents {
		length := part.End - part.Start
		if err := copyExactly(s.data, io.NewSectionReader(file, part.Start, length), length); err != nil {
			return err
		}
		if err := writeZeros(s.data, padding(length)); err != nil {
			return err
		}
	}
	slices.Sort(names) // so that a layer is much like the one that it came from
	for _, name := range names {
		if err := s.save(fd, name, e.Depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (s *saver) list(dir *os.File) (names []string, _ error) {
	for {
		batch, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return names, nil
		} else if err != nil {
			return nil, err
		}
		for _, name := range batch {
			s.listed += len(name) + nameOverhead
		}
		if s.listed > maxListed {
			return nil, fault.New(fault.TooLarge, "the sandbox cannot be saved while a folder and those above it have more than %dMiB of names", maxListed>>20)
		}
		names = append(names, batch...)
	}
}

func (s *saver) attributes(fd int) (kept []attribute, _ error) {
	n, err := unix.Flistxattr(fd, s.space)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(strings.SplitSeq(string(s.space[:n]), "\x00")) {
		if !isKept(name) {
			continue
		}
		n, err := unix.Fgetxattr(fd, name, s.space)
		if err != nil {
			return nil, err
		}
		if s.attributeRoom -= int64(len(name) + n); s.attributeRoom < 0 {
			return nil, fault.New(fault.TooLarge, "the sandbox cannot be saved while its files' extended attributes add up to more than its disk")
		}
		kept = append(kept, attribute{name, attribute{name, s.space[:n]}.withIDs(s.ids.toGuest)})
	}
	return kept, nil
}

func writeZeros(to io.Writer, count int64) error {
	for ; count > 0; count -= int64(len(zeros)) {
		if _, err := to.Write(zeros[:min(count, int64(len(zeros)))]); err != nil {
			return err
		}
	}
	return nil
}
