package disk

import (
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// File is an open file or folder. Whether it may be written is checked as it
// is opened, so it is for the caller to keep to the flags that it gave.
type File struct {
	disk *Disk
	node *node
}

// Open takes the flags of open(2), and the permissions of a file that it makes.
func (d *Disk) Open(name string, flags int, permissions fs.FileMode) (*File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	creates, exclusive := flags&os.O_CREATE != 0, flags&(os.O_CREATE|os.O_EXCL) == os.O_CREATE|os.O_EXCL
	writes := flags&(os.O_WRONLY|os.O_RDWR|os.O_TRUNC) != 0
	p, err := d.locate(name, flags&unix.O_NOFOLLOW == 0 && !exclusive)
	switch n := p.node; {
	case err != nil:
	case n == nil && !creates:
		err = unix.ENOENT
	case n == nil:
		if err = p.changeable(); err == nil {
			p.node = d.newNode(permissions.Perm())
			err = d.attach(p.parent(), p.name, p.node)
		}
	case exclusive:
		err = unix.EEXIST
	case n.target != "":
		err = unix.ELOOP
	case n.mode.IsDir() && (writes || creates):
		err = unix.EISDIR
	case !n.mode.IsDir() && flags&unix.O_DIRECTORY != 0:
		err = unix.ENOTDIR
	case writes && n.mode&writable == 0:
		err = unix.EACCES
	case flags&os.O_TRUNC != 0:
		err = d.truncate(n, 0)
	}
	if err != nil {
		return nil, err
	}
	p.node.opened++
	return &File{d, p.node}, nil
}

func (d *Disk) truncate(n *node, size int64) error {
	if size < 0 {
		return unix.EINVAL
	}
	n.version, n.modified = n.version+1, d.now()
	return d.blocks.resize(n, size)
}

// Close must be called once.
func (f *File) Close() {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	f.node.opened--
	f.disk.collect(f.node)
}

// Stat describes it, without a name.
func (f *File) Stat() Info {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	return f.node.info("")
}

// List describes what a folder holds, in the order of the names.
func (f *File) List() (entries []Info) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(f.node.children)) {
		entries = append(entries, f.node.children[name].info(name))
	}
	return entries
}

// ReadAt implements io.ReaderAt.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	return contents{f.disk, f.node}.ReadAt(p, offset)
}

// contents reads a node for one who holds the lock.
type contents File

func (c contents) ReadAt(p []byte, offset int64) (int, error) {
	switch n := c.node; {
	case n.mode.IsDir():
		return 0, unix.EISDIR
	case offset < 0:
		return 0, unix.EINVAL
	case n.source != nil:
		return n.source.ReadAt(p, offset)
	}
	size := int(max(min(int64(len(p)), c.node.size-offset), 0))
	if err := transfer(c.node.blocks, p[:size], offset, c.disk.blocks.file.ReadAt); err != nil {
		return 0, err
	}
	if size < len(p) {
		return size, io.EOF
	}
	return size, nil
}

// AtEnd is the offset of a write that appends.
const AtEnd = -1

// Write writes all of p or none of it, and returns the offset that follows.
func (f *File) Write(p []byte, offset int64) (int64, error) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	return f.disk.write(f.node, p, offset)
}

func (d *Disk) write(n *node, p []byte, offset int64) (int64, error) {
	if offset == AtEnd {
		offset = n.size
	}
	end := offset + int64(len(p))
	switch {
	case offset < 0 || end < 0:
		return offset, unix.EINVAL
	case len(p) == 0:
		return offset, nil
	}
	if err := d.truncate(n, max(n.size, end)); err != nil {
		return offset, err
	}
	return end, transfer(n.blocks, p, offset, d.blocks.file.WriteAt)
}

// Truncate sets the size.
func (f *File) Truncate(size int64) error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	return f.disk.truncate(f.node, size)
}

// SetModified sets the one time that a file has.
func (f *File) SetModified(at time.Time) error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	if f.node.lent {
		return unix.EROFS
	}
	f.node.modified = at
	return nil
}

// SetMetadata replaces all that the file had.
func (f *File) SetMetadata(metadata map[string]string) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	f.node.metadata = metadata
}

// Seal keeps a file from being opened for writing, or a folder's names from changing. Nothing undoes it.
func (f *File) Seal() {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	f.node.mode &^= 0o222
}
