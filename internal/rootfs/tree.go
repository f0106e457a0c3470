// Package rootfs holds a root file system in memory: its names and owners, and where each file's
// bytes are. It reads layers and EROFS images, and writes both.
//
// No name from an archive is ever given to the host's kernel, so none can lead outside the tree.
package rootfs

import (
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	maxName = 255
	maxPath = 4095
	// maxLinks is Linux's limit on the links that one lookup follows.
	maxLinks = 40
	// maxSteps bounds the names that one lookup passes, and so how deep a tree can be.
	maxSteps = 512
)

// Owner is a user and a group.
type Owner struct{ UID, GID uint32 }

// Node is a file. Only a folder is ever changed, so trees and hard links share the others.
type Node struct {
	// Mode is as stat gives it, with the type.
	Mode uint32
	Owner
	// Modified is in seconds since 1970.
	Modified int64
	// Target is that of a link.
	Target string

	content  extent
	children map[string]*Node
}

// An extent is where a file's bytes are.
type extent struct {
	source       io.ReaderAt
	offset, size int64
}

// NewDir returns an empty folder.
func NewDir(permissions uint32, owner Owner) *Node {
	return &Node{Mode: unix.S_IFDIR | permissions, Owner: owner, children: map[string]*Node{}}
}

// NewFile returns a file of root's.
func NewFile(permissions uint32, text string) *Node {
	return &Node{Mode: unix.S_IFREG | permissions, content: extent{strings.NewReader(text), 0, int64(len(text))}}
}

// IsDir, IsFile and IsLink are false for nil.
func (n *Node) IsDir() bool  { return n.is(unix.S_IFDIR) }
func (n *Node) IsFile() bool { return n.is(unix.S_IFREG) }
func (n *Node) IsLink() bool { return n.is(unix.S_IFLNK) }

func (n *Node) is(kind uint32) bool { return n != nil && n.Mode&unix.S_IFMT == kind }

// Open returns a file's bytes.
func (n *Node) Open() *io.SectionReader {
	return io.NewSectionReader(n.content.source, n.content.offset, n.content.size)
}

// Names lists a folder in order. It leaves out devices, pipes and sockets, which are kept only so
// that a hard link to one is not an error.
func (n *Node) Names() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(n.children)), func(name string) bool {
		child := n.children[name]
		return !child.IsDir() && !child.IsFile() && !child.IsLink()
	})
}

// Child returns an entry of a folder, or nil. It follows no link.
func (n *Node) Child(name string) *Node {
	if n == nil {
		return nil
	}
	return n.children[name]
}

func (n *Node) clone() *Node {
	if !n.IsDir() {
		return n
	}
	twin := *n
	twin.children = make(map[string]*Node, len(n.children))
	for name, child := range n.children {
		twin.children[name] = child.clone()
	}
	return &twin
}

// Tree is a file system. The sources of its files must stay open while it is used.
type Tree struct {
	root *Node
	// spent counts every entry that was ever added, up to maxFiles.
	spent, maxFiles int
}

// New returns an empty tree that takes up to maxFiles entries.
func New(maxFiles int) *Tree { return &Tree{root: NewDir(0o755, Owner{}), maxFiles: maxFiles} }

// Clone returns a tree that can be changed apart from this one.
func (t *Tree) Clone() *Tree { return &Tree{t.root.clone(), t.spent, t.maxFiles} }

// Spent returns how much of its limit on entries the tree has used.
func (t *Tree) Spent() int { return t.spent }

func (t *Tree) spend(n *Node) error {
	// A long link costs the memory of several entries.
	if t.spent += 1 + len(n.Target)/maxName; t.spent > t.maxFiles {
		return fault.New(fault.TooLarge, "there are more than %d files, the limit of images.max_files in the policy", t.maxFiles)
	}
	return nil
}

func badPath(name, problem string) error {
	return fault.New(fault.Invalid, "the path %.200q %s", name, problem)
}

// resolve follows a path as a process whose root is the tree would. It returns the names that
// lead to it with no link among them, and the node, which is nil if there is none yet.
func (t *Tree) resolve(name string, followLast bool) (names []string, _ *Node, _ error) {
	if len(name) > maxPath || strings.Contains(name, "\x00") {
		return nil, nil, badPath(name, "is too long, or holds a NUL")
	}
	nodes, todo := []*Node{t.root}, strings.Split(name, "/")
	for steps, links := 0, 0; len(todo) > 0; steps++ {
		part, at := todo[0], nodes[len(nodes)-1]
		todo = todo[1:]
		switch {
		case steps > maxSteps || links > maxLinks:
			return nil, nil, badPath(name, "is nested too deeply, or leads through a loop of links")
		case len(part) > maxName:
			return nil, nil, badPath(name, "has a name of more than 255 bytes")
		case part == "" || part == ".":
		case at != nil && !at.IsDir():
			return nil, nil, badPath(name, "leads through a file that is not a folder")
		case part == "..":
			names, nodes = names[:max(len(names)-1, 0)], nodes[:max(len(nodes)-1, 1)]
		case at == nil:
			names, nodes = append(names, part), append(nodes, nil)
		case at.children[part].IsLink() && (followLast || len(todo) > 0):
			target := at.children[part].Target
			if links++; path.IsAbs(target) {
				names, nodes = names[:0], nodes[:1]
			}
			todo = append(strings.Split(target, "/"), todo...)
		default:
			names, nodes = append(names, part), append(nodes, at.children[part])
		}
	}
	return names, nodes[len(nodes)-1], nil
}

// Stat returns what a path leads to, or nil.
func (t *Tree) Stat(name string) *Node {
	_, node, _ := t.resolve(name, true)
	return node
}

// Lstat is Stat, but does not follow a link at the end.
func (t *Tree) Lstat(name string) *Node {
	_, node, _ := t.resolve(name, false)
	return node
}

// RealPath returns an absolute path with no link in it. The file need not exist.
func (t *Tree) RealPath(name string) string {
	names, _, err := t.resolve(name, true)
	if err != nil {
		return path.Join("/", name)
	}
	return "/" + strings.Join(names, "/")
}

// ReadFile returns a file of up to 4 MiB, and nothing for one that is absent.
func (t *Tree) ReadFile(name string) (string, error) {
	node := t.Stat(name)
	if !node.IsFile() {
		return "", nil
	}
	if node.content.size > 4<<20 {
		return "", fault.New(fault.TooLarge, "%.200q is larger than 4MiB", name)
	}
	text, err := io.ReadAll(node.Open())
	return string(text), err
}

// MakeDirs is mkdir -p. It returns the folder.
func (t *Tree) MakeDirs(name string, owner Owner) (*Node, error) {
	names, node, err := t.resolve(name, true)
	if err != nil {
		return nil, err
	}
	if node != nil && !node.IsDir() {
		return nil, badPath(name, "is not a folder")
	}
	return t.makeDirs(names, owner)
}

func (t *Tree) makeDirs(names []string, owner Owner) (*Node, error) {
	dir := t.root
	for _, name := range names {
		if dir.children[name] == nil {
			if err := t.spend(dir); err != nil {
				return nil, err
			}
			dir.children[strings.Clone(name)] = NewDir(0o755, owner)
		}
		dir = dir.children[name]
	}
	return dir, nil
}

// Put gives a node a name, in place of whatever had it. A folder put on a folder keeps what is in
// it. Missing parents are made for root.
func (t *Tree) Put(name string, node *Node) error {
	names, old, err := t.resolve(name, false)
	if err == nil {
		err = t.spend(node)
	}
	switch {
	case err != nil:
		return err
	case old.IsDir() && node.IsDir():
		old.Mode, old.Owner, old.Modified = node.Mode, node.Owner, node.Modified
		return nil
	case len(names) == 0:
		return badPath(name, "is the root, which must be a folder")
	}
	parent, err := t.makeDirs(names[:len(names)-1], Owner{})
	if err == nil {
		// A name must not keep the whole of a long path in memory.
		parent.children[strings.Clone(names[len(names)-1])] = node
	}
	return err
}

// Glob returns the paths that match a pattern of [path.Match], in order.
func (t *Tree) Glob(pattern string) (matches []string, _ error) {
	matches = []string{"/"}
	for part := range strings.SplitSeq(path.Clean("/" + pattern)[1:], "/") {
		var next []string
		for _, dir := range matches {
			if exact := path.Join(dir, part); t.Lstat(exact) != nil {
				next = append(next, exact)
			} else if node := t.Stat(dir); node.IsDir() {
				for _, name := range node.Names() {
					if matched, _ := path.Match(part, name); matched { // a bad pattern matches nothing
						next = append(next, path.Join(dir, name))
					}
				}
			}
			// Links can make a small tree match without end.
			if len(next) > t.spent+1 {
				return nil, badPath(pattern, "matches too many files")
			}
		}
		matches = next
	}
	return matches, nil
}

// Changes are made to each file that is copied. A nil field changes nothing.
type Changes struct {
	Owner       *Owner
	Permissions *uint32
}

// Copy puts a copy of a file at a path, or of what is in a folder into the folder at that path.
func (t *Tree) Copy(source *Node, to string, changes Changes) error {
	var owner Owner
	if changes.Owner != nil {
		owner = *changes.Owner
	}
	parent := to
	if !source.IsDir() {
		parent = path.Dir(to)
	}
	if _, err := t.MakeDirs(parent, owner); err != nil {
		return err
	}
	return t.copy(source, to, changes, map[*Node]*Node{})
}

func (t *Tree) copy(source *Node, to string, changes Changes, copies map[*Node]*Node) error {
	twin := copies[source]
	if twin == nil {
		twin = new(*source)
		if copies[source] = twin; changes.Owner != nil {
			twin.Owner = *changes.Owner
		}
		if changes.Permissions != nil && !twin.IsLink() {
			twin.Mode = twin.Mode&unix.S_IFMT | *changes.Permissions
		}
	}
	switch isDir := t.Stat(to).IsDir(); {
	case !source.IsDir() && t.Lstat(to).IsDir():
		return badPath(to, "is a folder, which a file cannot replace")
	case !source.IsDir():
		return t.Put(to, twin)
	case !isDir:
		twin.children = map[string]*Node{}
		if err := t.Put(to, twin); err != nil {
			return err
		}
	}
	for _, name := range source.Names() {
		if err := t.copy(source.children[name], path.Join(to, name), changes, copies); err != nil {
			return err
		}
	}
	return nil
}
