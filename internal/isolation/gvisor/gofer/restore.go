package gofer

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/volume"
)

const (
	heldVersion = 1
	// maxSavedContent bounds the bytes that are saved of files that the volume does not have.
	maxSavedContent = 16 << 20
)

// held is what the kernel held when a snapshot was taken, by mount.
type held struct {
	Version int                   `json:"version"`
	Mounts  map[string][]heldName `json:"mounts"`
	// Removed is the size of the files that the guest has removed and still holds.
	Removed int64 `json:"removed"`
}

// heldName is a node. Names are bytes, since they need not be UTF-8.
type heldName struct {
	// Parent counts from 1 in the same list. The root is 0.
	Parent int          `json:"parent"`
	Name   []byte       `json:"name"`
	Attrs  volume.Attrs `json:"attrs"`
	// Own marks a file whose content is here, and not in the volume.
	Own     bool   `json:"own,omitempty"`
	Content []byte `json:"content,omitempty"`
}

// save lists what the kernel holds, and takes what content it saves from the budget.
func (t *tree) save(budget *int64) (names []heldName) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, nodes := 0, []*node{t.root}; i < len(nodes); i++ {
		for name, n := range nodes[i].children {
			info, _ := n.stat() // its type is all that a restore needs
			saved := heldName{Parent: i, Name: []byte(name), Attrs: info.Attrs}
			if n.file.Type() != unix.S_IFDIR && !nodes[i].file.Has(name, n.content()) && info.Size <= *budget {
				*budget -= info.Size
				saved.Content = make([]byte, info.Size)
				_, err := n.content().ReadAt(saved.Content, 0)
				saved.Own = err == nil || errors.Is(err, io.EOF)
			}
			nodes, names = append(nodes, n), append(names, saved)
		}
	}
	return names
}

// removedBytes is how much of the volume the kernel would copy into a snapshot.
func (t *tree) removedBytes() (total int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range t.inodes {
		if n.parent == nil && n.file.Type() == unix.S_IFREG {
			info, _ := n.stat()
			total += min(info.Size, 1<<40) // so that no sum overflows
		}
	}
	return total
}

type place struct {
	parent int
	name   string
}

// restore is the state of a tree while the kernel opens again what it held.
type restore struct {
	names   []heldName
	numbers map[place]int
	// reached gives the number of each node so far.
	reached map[*node]int
	removed map[*node]bool
}

func (t *tree) expectRestore(names []heldName) {
	t.restore = &restore{names, map[place]int{}, map[*node]int{t.root: 0}, map[*node]bool{}}
	for i, name := range names {
		t.restore.numbers[place{name.Parent, string(name.Name)}] = i + 1
	}
}

// restoreChild returns nil for a name that was not held. One that is gone, or
// is now of another type, gets an empty stand-in.
func (t *tree) restoreChild(parent *node, name string) (*node, error) {
	at, reached := t.restore.reached[parent]
	number := t.restore.numbers[place{at, name}]
	if !reached || number == 0 {
		return nil, nil
	}
	saved := t.restore.names[number-1]
	file, err := parent.file.Child(name)
	if err == nil && (saved.Own || file.Type() != saved.Attrs.Type()) {
		file.Close()
		err = unix.ENOENT
	}
	if errors.Is(err, unix.ENOENT) {
		if file, err = volume.InMemory(saved.Attrs); err == nil {
			if _, err = file.WriteAt(saved.Content, 0); err != nil {
				file.Close()
			}
		}
	}
	if err != nil {
		return nil, err
	}
	n := t.add(parent, name, file)
	t.restore.reached[n] = number
	return n, nil
}

// restoreRemoved serves the kernel's way with a file that the guest has removed
// and still holds: it makes it, fills it, opens it and removes it again. That
// happens in memory, so that no full or read-only volume can fail a restore,
// and no fork can pass the quota.
func (t *tree) restoreRemoved(parent *node, name string, attrs volume.Attrs) (*node, error) {
	file, err := volume.InMemory(attrs)
	if err != nil {
		return nil, err
	}
	n := t.add(parent, name, file)
	n.refs++ // until it is removed
	t.restore.removed[n] = true
	return n, nil
}
