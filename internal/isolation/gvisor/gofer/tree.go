// Package gofer serves volumes to gVisor's kernel. It runs inside runsc's own
// file server, in the sandbox's cgroup, so it is confined as that is and
// outlives the server as the sandbox does.
//
// Writes come through here to be counted. The kernel gets descriptors only for reading.
//
// The kernel cannot save a sandbox that holds a file whose name has come to
// mean another, nor restore one whose files are missing. So a name keeps its
// meaning for as long as the kernel holds it, whatever others do to the volume,
// and what is held is saved beside the snapshot.
package gofer

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/volume"
)

// tree is what the kernel holds of one mount.
type tree struct {
	volume *volume.Volume
	// room is how many more nodes all the trees may have, so that descriptors are left for a snapshot.
	room *atomic.Int64

	mu   sync.Mutex // guards the fields below, and those of all nodes
	root *node
	// inodes has every node. The kernel would take two names with one number for a hard link.
	inodes    map[uint64]*node
	lastSpare uint64
	// restore is set from the start of a restore until the guest runs.
	restore *restore
}

// node is a name that the kernel holds.
type node struct {
	// parent is nil for the root, and once this sandbox has removed the name.
	parent   *node
	name     string
	children map[string]*node
	// refs counts the kernel's handles and the children.
	refs int
	ino  uint64
	// file changes only for a folder, which follows its name to the folder that has it now.
	file *volume.File
	// index, if set, stands in for the content of file.
	index atomic.Pointer[volume.File]
}

func newTree(v *volume.Volume, root *volume.File, room *atomic.Int64) *tree {
	t := &tree{volume: v, room: room, inodes: map[uint64]*node{}, lastSpare: 1 << 62}
	t.root = t.add(nil, "", root)
	return t
}

// add returns a node with one reference.
func (t *tree) add(parent *node, name string, file *volume.File) *node {
	n := &node{refs: 1, ino: file.Ino(), file: file}
	if n.ino == 0 || t.inodes[n.ino] != nil {
		t.lastSpare++
		n.ino = t.lastSpare
	}
	t.inodes[n.ino] = n
	t.room.Add(-1)
	if parent != nil {
		n.attach(parent, name)
	}
	return n
}

func (n *node) attach(parent *node, name string) {
	if parent.children == nil {
		parent.children = map[string]*node{}
	}
	n.parent, n.name, parent.children[name] = parent, name, n
	parent.refs++
}

// detach takes a name out of a folder, and returns the node that had it, if any.
func (t *tree) detach(parent *node, name string) *node {
	n := parent.children[name]
	if n != nil {
		delete(parent.children, name)
		n.parent = nil
		t.release(parent)
	}
	return n
}

func (t *tree) release(n *node) {
	for ; n != nil; n = n.parent {
		if n.refs--; n.refs > 0 {
			return
		}
		if n.parent != nil {
			delete(n.parent.children, n.name)
		}
		delete(t.inodes, n.ino)
		t.room.Add(1)
		n.file.Close()
		if index := n.index.Load(); index != nil {
			index.Close()
		}
	}
}

// child returns an entry of a folder, with a new reference.
func (t *tree) child(parent *node, name string) (*node, error) {
	if n := parent.children[name]; n != nil {
		n.refs++
		n.follow()
		return n, nil
	}
	if t.restore != nil {
		if n, err := t.restoreChild(parent, name); n != nil || err != nil {
			return n, err
		}
	}
	if t.room.Load() <= 0 {
		return nil, unix.ENFILE
	}
	file, err := parent.file.Child(name)
	if err != nil {
		return nil, err
	}
	return t.add(parent, name, file), nil
}

// follow moves a folder's node to the folder that has its name now, if there is one.
func (n *node) follow() {
	if n.file.Type() != unix.S_IFDIR || n.parent == nil || n.parent.file.Has(n.name, n.file) {
		return
	}
	if now, err := n.parent.file.Child(n.name); err == nil {
		if now.Type() == unix.S_IFDIR {
			n.file, now = now, n.file
		}
		now.Close()
	}
}

// revive finds a folder again that another has removed, or with create makes it
// again. The guest cannot, since it still sees the old one.
func (n *node) revive(create bool) {
	if n.file.Type() != unix.S_IFDIR || n.parent == nil {
		return
	}
	info, err := n.file.Stat()
	if err != nil || info.Links > 0 && !n.file.IsInMemory() {
		return
	}
	n.parent.revive(create)
	if create {
		if made, err := n.parent.file.Create(n.name, info.Attrs, ""); err == nil {
			made.Close()
		}
	}
	n.follow()
}

func (t *tree) create(parent *node, name string, attrs volume.Attrs, target string) (*node, error) {
	if parent.children[name] != nil {
		return nil, unix.EEXIST
	}
	if t.restore != nil {
		return t.restoreRemoved(parent, name, attrs)
	}
	if t.room.Load() <= 0 {
		return nil, unix.ENFILE
	}
	parent.revive(true)
	file, err := parent.file.Create(name, attrs, target)
	if err != nil {
		return nil, err
	}
	return t.add(parent, name, file), nil
}

func (t *tree) remove(parent *node, name string, dir bool) error {
	n := parent.children[name]
	if t.restore != nil && t.restore.removed[n] {
		delete(t.restore.removed, n)
		t.release(t.detach(parent, name))
		return nil
	}
	if n != nil && len(n.children) > 0 {
		return unix.ENOTEMPTY // to this sandbox, though another may have emptied it
	}
	if err := parent.file.Remove(name, dir); err != nil && (n == nil || !errors.Is(err, unix.ENOENT)) {
		return err
	}
	t.detach(parent, name)
	return nil
}

func (t *tree) rename(from *node, name string, to *node, newName string, flags uint32) error {
	if n := to.children[newName]; n != nil && len(n.children) > 0 && flags == 0 {
		return unix.ENOTEMPTY
	}
	to.revive(true)
	if err := from.file.Rename(name, to.file, newName, uint(flags)); err != nil {
		return err
	}
	moved, replaced := t.detach(from, name), t.detach(to, newName)
	if moved != nil {
		moved.attach(to, newName)
	}
	if replaced != nil && flags&unix.RENAME_EXCHANGE != 0 {
		replaced.attach(from, name)
	}
	return nil
}

// names lists a folder, with the entries that only this sandbox still has.
func (n *node) names() ([]string, error) {
	names, err := n.file.Names()
	names = slices.AppendSeq(names, maps.Keys(n.children))
	slices.Sort(names)
	return slices.Compact(names), err
}

// content returns the file that holds a regular file's bytes.
func (n *node) content() *volume.File {
	if index := n.index.Load(); index != nil {
		return index
	}
	return n.file
}

// keepIndexInMemory lets SQLite use a write-ahead log. It maps the log's index
// for writing, which takes a descriptor that no quota could bind. The index
// need not last: whoever first opens a database builds it again.
func (n *node) keepIndexInMemory() error {
	database, isIndex := strings.CutSuffix(n.name, "-shm")
	if !isIndex || n.parent == nil || n.parent.children[database+"-wal"] == nil || n.content().IsInMemory() {
		return nil
	}
	index, err := volume.InMemory(volume.Attrs{Mode: unix.S_IFREG})
	if err == nil {
		n.index.Store(index)
	}
	return err
}
