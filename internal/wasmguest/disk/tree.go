// Package disk is the file system of a Wasm sandbox. Its tree is in memory and
// its contents are in one nameless file of the host, so the worker needs no
// system call that takes a path, and leaves nothing behind however it ends.
//
// Paths start at the root. Errors are those of Linux, without the path.
package disk

import (
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxName  = 255
	maxPath  = 4096
	maxLinks = 40
	// maxNames bounds the tree's memory.
	maxNames = 200_000

	folderMode = fs.ModeDir | 0o755
	writable   = 0o200
)

// Disk may be used from any goroutine.
type Disk struct {
	mu      sync.Mutex // guards all below, and every node
	root    *node
	blocks  blocks
	names   int
	lastIno uint64
	// frozen, unless it is zero, is the time of every change.
	frozen time.Time
}

type node struct {
	ino  uint64
	mode fs.FileMode
	size int64
	// version counts the changes to a file's contents.
	version  uint64
	modified time.Time
	// links and opened keep it alive.
	links, opened int
	metadata      map[string]string

	children map[string]*node
	target   string
	blocks   []uint32
	// lent is set for what belongs to a library, and source holds such a file's contents.
	lent   bool
	source io.ReaderAt
}

// Info describes a file at one moment.
type Info struct {
	Name         string
	Ino, Version uint64
	Mode         fs.FileMode
	Size         int64
	Links        int
	Modified     time.Time
	Target       string
	// Metadata must not be changed.
	Metadata map[string]string
}

func (n *node) info(name string) Info {
	return Info{name, n.ino, n.version, n.mode, n.size, n.links, n.modified, n.target, n.metadata}
}

// New returns an empty disk in a file of that size, which holds only zeros.
func New(file *os.File, size int64) *Disk {
	count := min(size/blockSize, 1<<32-1)
	d := &Disk{blocks: blocks{file: file, left: count, total: count}}
	d.root = d.newNode(folderMode)
	d.root.links = 1
	return d
}

// Used returns how many bytes the files and their names take.
func (d *Disk) Used() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return (d.blocks.total - d.blocks.left) * blockSize
}

// FreezeTime dates all files, and all changes from now on, to one moment. Those that are no later keep their own.
func (d *Disk) FreezeTime(at time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.frozen, d.root.modified = at, at
	walk("", d.root, func(_ string, n *node) {
		if n.modified.After(at) {
			n.modified = at
		}
	})
}

func (d *Disk) now() time.Time {
	if d.frozen.IsZero() {
		return time.Now()
	}
	return d.frozen
}

func (d *Disk) newNode(mode fs.FileMode) *node {
	d.lastIno++
	n := &node{ino: d.lastIno, mode: mode, modified: d.now()}
	if mode.IsDir() {
		n.children = map[string]*node{}
	}
	return n
}

// walk visits all below a folder but libraries, parents first.
func walk(name string, dir *node, visit func(name string, n *node)) {
	for _, child := range slices.Sorted(maps.Keys(dir.children)) {
		if n := dir.children[child]; !n.lent {
			visit(name+child, n)
			walk(name+child+"/", n, visit)
		}
	}
}

// place is where a path leads. Its node is nil if nothing has that name.
type place struct {
	// trail is the folders from the root to the one that holds name. It is empty for the root.
	trail []*node
	name  string
	node  *node
}

func (p place) parent() *node { return p.trail[len(p.trail)-1] }

// changeable says whether the name may be made or removed.
func (p place) changeable() error {
	switch {
	case len(p.trail) == 0:
		return unix.EBUSY
	case p.parent().mode&writable == 0, p.node != nil && p.node.lent:
		return unix.EROFS
	}
	return nil
}

// locate follows a link in the last part of the path only if asked to.
func (d *Disk) locate(name string, follow bool) (place, error) {
	if len(name) > maxPath {
		return place{}, unix.ENAMETOOLONG
	}
	nodes, names := []*node{d.root}, []string{"/"}
	for links, more := 0, true; more; {
		var part string
		part, name, more = strings.Cut(name, "/")
		dir := nodes[len(nodes)-1]
		next := dir.children[part]
		switch {
		case !dir.mode.IsDir():
			return place{}, unix.ENOTDIR
		case part == "" || part == ".":
		case part == "..":
			nodes, names = nodes[:max(len(nodes)-1, 1)], names[:max(len(names)-1, 1)]
		case len(part) > maxName:
			return place{}, unix.ENAMETOOLONG
		case strings.IndexByte(part, 0) >= 0:
			return place{}, unix.EINVAL
		case next == nil && strings.Trim(name, "/") != "":
			return place{}, unix.ENOENT
		case next == nil:
			return place{trail: nodes, name: part}, nil
		case next.target != "" && (more || follow):
			if links++; links > maxLinks {
				return place{}, unix.ELOOP
			}
			if path.IsAbs(next.target) {
				nodes, names = nodes[:1], names[:1]
			}
			if more {
				name = "/" + name
			}
			name, more = next.target+name, true
		default:
			nodes, names = append(nodes, next), append(names, part)
		}
	}
	last := len(nodes) - 1
	return place{nodes[:last], names[last], nodes[last]}, nil
}

func (d *Disk) find(name string, follow bool) (place, error) {
	p, err := d.locate(name, follow)
	if err == nil && p.node == nil {
		err = unix.ENOENT
	}
	return p, err
}

func (d *Disk) attach(dir *node, name string, n *node) error {
	if !n.lent {
		if d.names >= maxNames || d.blocks.spend(1) != nil {
			return unix.ENOSPC
		}
		d.names++
	}
	n.links++
	dir.children[strings.Clone(name)], dir.modified = n, d.now()
	return nil
}

// detach removes a name, and all that is below it.
func (d *Disk) detach(dir *node, name string) {
	n := dir.children[name]
	for child := range n.children {
		d.detach(n, child)
	}
	delete(dir.children, name)
	if dir.modified = d.now(); !n.lent {
		d.names--
		d.blocks.left++
	}
	n.links--
	d.collect(n)
}

func (d *Disk) collect(n *node) {
	if n.links == 0 && n.opened == 0 && n.blocks != nil {
		_ = d.blocks.resize(n, 0) // blocks that cannot be erased stay out of use
	}
}

// add gives a node a name that is not taken.
func (d *Disk) add(name string, n *node) error {
	p, err := d.locate(name, false)
	if err != nil {
		return err
	}
	if p.node != nil {
		return unix.EEXIST
	}
	if err := p.changeable(); err != nil {
		return err
	}
	return d.attach(p.parent(), p.name, n)
}

// Stat describes a file, or with follow the target of a link.
func (d *Disk) Stat(name string, follow bool) (Info, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p, err := d.find(name, follow)
	if err != nil {
		return Info{}, err
	}
	return p.node.info(p.name), nil
}

// Mkdir makes one folder.
func (d *Disk) Mkdir(name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.add(name, d.newNode(folderMode))
}

// MkdirAll makes a folder and its parents, unless they are there. The path must be clean and absolute.
func (d *Disk) MkdirAll(name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.mkdirAll(name)
}

func (d *Disk) mkdirAll(name string) error {
	if _, err := d.find(name+"/", true); err != unix.ENOENT { //nolint:errorlint // find wraps none
		return err
	}
	if err := d.mkdirAll(path.Dir(name)); err != nil {
		return err
	}
	return d.add(name, d.newNode(folderMode))
}

// Symlink makes a link.
func (d *Disk) Symlink(target, name string) error {
	if target == "" || len(target) > maxPath || strings.IndexByte(target, 0) >= 0 {
		return unix.EINVAL
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	n := d.newNode(fs.ModeSymlink | 0o777)
	n.target, n.size = strings.Clone(target), int64(len(target)) // it may be in a module's memory
	return d.add(name, n)
}

// Link gives a file another name.
func (d *Disk) Link(old, name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	p, err := d.find(old, false)
	if err != nil {
		return err
	}
	if !p.node.mode.IsRegular() || p.node.lent {
		return unix.EPERM
	}
	return d.add(name, p.node)
}

// Removal says what Remove accepts.
type Removal int

// The removals.
const (
	NoFolder Removal = iota
	EmptyFolder
	Anything
)

func (r Removal) accepts(n *node) error {
	switch {
	case r == NoFolder && n.mode.IsDir():
		return unix.EISDIR
	case r == EmptyFolder && !n.mode.IsDir():
		return unix.ENOTDIR
	case r == EmptyFolder && len(n.children) > 0:
		return unix.ENOTEMPTY
	}
	return nil
}

// Remove removes a name. A file that is open stays until it is closed.
func (d *Disk) Remove(name string, what Removal) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	p, err := d.find(name, false)
	if err == nil {
		err = p.changeable()
	}
	if err == nil {
		err = what.accepts(p.node)
	}
	if err == nil {
		d.detach(p.parent(), p.name)
	}
	return err
}

// Rename does as that of POSIX.
func (d *Disk) Rename(old, name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	from, err := d.find(old, false)
	if err != nil {
		return err
	}
	to, err := d.locate(name, false)
	if err != nil || to.node == from.node {
		return err
	}
	for _, p := range []place{from, to} {
		if err := p.changeable(); err != nil {
			return err
		}
	}
	if slices.Contains(to.trail, from.node) {
		return unix.EINVAL
	}
	if to.node != nil {
		replaced := NoFolder
		if from.node.mode.IsDir() {
			replaced = EmptyFolder
		}
		if err := replaced.accepts(to.node); err != nil {
			return err
		}
		d.detach(to.parent(), to.name)
	}
	delete(from.parent().children, from.name)
	to.parent().children[strings.Clone(to.name)] = from.node
	from.parent().modified, to.parent().modified = d.now(), d.now()
	return nil
}
