package rootfs

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/erofs"
)

// Load replaces the tree with that of an EROFS image which Caisson made.
func (t *Tree) Load(file *os.File) error {
	// The reader closes the file that it is given.
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	own := os.NewFile(uintptr(fd), file.Name())
	defer own.Close()
	image, err := erofs.OpenImage(own)
	if err == nil {
		defer image.Close()
		t.root, err = (&loader{t, image, file, map[uint64]*Node{}}).load(image.RootNid())
	}
	if err != nil {
		return fmt.Errorf("read the image %s: %w", file.Name(), err)
	}
	return nil
}

type loader struct {
	tree  *Tree
	image *erofs.Image
	file  *os.File
	seen  map[uint64]*Node
}

func (l *loader) load(nid uint64) (*Node, error) {
	if node := l.seen[nid]; node.IsDir() {
		return nil, errors.New("a folder is inside itself")
	} else if node != nil {
		return node, nil
	}
	inode, err := l.image.Inode(nid)
	if err != nil {
		return nil, err
	}
	node := &Node{Mode: uint32(inode.Mode()), Owner: Owner{inode.UID(), inode.GID()}, Modified: int64(inode.Mtime())}
	l.seen[nid] = node
	if err := l.tree.spend(node); err != nil {
		return nil, err
	}
	switch {
	case node.IsLink():
		node.Target, err = inode.Readlink()
	case node.IsDir():
		node.children = map[string]*Node{}
		err = inode.IterDirents(func(name string, _ uint8, child uint64) (err error) {
			if name != "." && name != ".." {
				node.children[name], err = l.load(child)
			}
			return err
		})
	case node.IsFile() && inode.Size() > 0:
		var first erofs.Extent
		if first, err = inode.MapBlocks(0); err == nil && (!first.Mapped || first.Length < inode.Size()) {
			err = errors.New("a file is not stored in one piece")
		}
		node.content = extent{l.file, int64(first.ImageOff), int64(inode.Size())}
	}
	return node, err
}
