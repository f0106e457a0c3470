package gofer

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/lisafs"
	"gvisor.dev/gvisor/pkg/marshal/primitive"
)

// open returns the descriptor that the kernel may have of a file, or -1.
func (t *tree) open(n *node, flags uint32) (donated int, err error) {
	if n.file.Type() != unix.S_IFREG {
		return -1, nil
	}
	writes := flags&unix.O_ACCMODE != unix.O_RDONLY
	// A restore gets its handles on a volume that has become read-only. Their writes fail.
	if writes && t.restore == nil {
		limits, err := t.volume.Limits()
		if err == nil && limits.ReadOnly {
			err = unix.EROFS
		}
		if err == nil {
			err = n.keepIndexInMemory()
		}
		if err != nil {
			return -1, err
		}
	}
	if flags&unix.O_TRUNC != 0 {
		if err := n.content().Truncate(0); err != nil {
			return -1, err
		}
	}
	if writes && !n.content().IsInMemory() {
		return -1, nil
	}
	return n.content().Descriptor()
}

// openFD is an open file or folder. It implements lisafs.OpenFDImpl.
type openFD struct {
	lisafs.OpenFD
	tree *tree
	node *node
	// unread is the rest of a folder's listing. The tree's lock guards it.
	unread []string
}

func newOpenFD(control *lisafs.ControlFD, t *tree, n *node, flags uint32) *lisafs.OpenFD {
	fd := &openFD{tree: t, node: n}
	fd.Init(control, flags, fd)
	return fd.FD()
}

func (fd *openFD) FD() *lisafs.OpenFD { return &fd.OpenFD }
func (*openFD) Close()                {}
func (*openFD) Renamed()              {}
func (*openFD) Flush() error          { return nil }

func (fd *openFD) Stat() (lisafs.Statx, error) { return fd.ControlFD().Stat() }

func (fd *openFD) isDir() bool { return fd.ControlFD().FD().IsDir() }

func (fd *openFD) Sync() error {
	if fd.isDir() {
		fd.tree.mu.Lock()
		defer fd.tree.mu.Unlock()
	}
	return fd.node.content().Sync()
}

func (fd *openFD) Read(buffer []byte, offset uint64) (uint64, error) {
	if fd.isDir() {
		return 0, unix.EISDIR
	}
	n, err := fd.node.content().ReadAt(buffer, int64(offset))
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return uint64(n), err
}

func (fd *openFD) Write(data []byte, offset uint64) (uint64, error) {
	n, err := fd.node.content().WriteAt(data, int64(offset))
	return uint64(n), err
}

func (fd *openFD) Allocate(mode, offset, length uint64) error {
	if mode != 0 {
		return unix.EOPNOTSUPP
	}
	return fd.node.content().Allocate(int64(offset), int64(length))
}

func (fd *openFD) Getdent64(count uint32, rewind bool, record func(lisafs.Dirent64)) (err error) {
	fd.tree.mu.Lock()
	defer fd.tree.mu.Unlock()
	if rewind {
		if fd.unread, err = fd.node.names(); err != nil {
			return err
		}
	}
	for room := int(min(count, lisafs.MaxMessageSize()/2)); room > 0 && len(fd.unread) > 0; fd.unread = fd.unread[1:] {
		// Only its attributes tell a link from a file.
		child, err := fd.tree.child(fd.node, fd.unread[0])
		if errors.Is(err, unix.ENOENT) {
			continue
		}
		if err != nil {
			return err
		}
		entry := lisafs.Dirent64{
			Ino: primitive.Uint64(child.ino), Type: primitive.Uint8(child.file.Type() >> 12), Name: lisafs.SizedString(fd.unread[0]),
		}
		fd.tree.release(child)
		record(entry)
		room -= entry.SizeBytes()
	}
	return nil
}
