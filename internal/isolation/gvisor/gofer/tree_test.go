package gofer

import (
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/volume"
)

func openTree(t *rapid.T, dir string) *tree {
	v, err := volume.Open(dir)
	must(t, err)
	root, err := v.Root()
	must(t, err)
	t.Cleanup(func() { root.Close(); v.Close() })
	room := new(atomic.Int64)
	room.Store(1000)
	return newTree(v, root, room)
}

// The kernel can be saved and restored only while these hold, whatever another sandbox does.
func TestHeldNamesKeepTheirMeaningAndCanBeRestored(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		parent, err := os.MkdirTemp("", "gofer")
		must(t, err)
		t.Cleanup(func() { os.RemoveAll(parent) })
		dir := filepath.Join(parent, "v")
		must(t, volume.Create(dir, volume.Limits{Bytes: 1 << 20, Files: 1000}, os.Geteuid(), os.Getegid()))

		trees, handles := [2]*tree{openTree(t, dir), openTree(t, dir)}, [2][]*node{}
		var who int
		name := func() string { return rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "name") }
		folder := func() *node {
			all := []*node{trees[who].root}
			for _, n := range handles[who] {
				if n.file.Type() == unix.S_IFDIR && n.parent != nil {
					all = append(all, n)
				}
			}
			return all[rapid.IntRange(0, len(all)-1).Draw(t, "folder")]
		}
		keep := func(n *node, err error) {
			if err == nil {
				handles[who] = append(handles[who], n)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"switch": func(*rapid.T) { who = 1 - who },
			"walk":   func(*rapid.T) { keep(trees[who].child(folder(), name())) },
			"create": func(t *rapid.T) {
				kind := rapid.SampledFrom([]uint32{unix.S_IFREG, unix.S_IFDIR, unix.S_IFLNK}).Draw(t, "kind")
				keep(trees[who].create(folder(), name(), volume.Attrs{Mode: kind}, ""))
			},
			"remove": func(t *rapid.T) { _ = trees[who].remove(folder(), name(), rapid.Bool().Draw(t, "dir")) },
			"rename": func(t *rapid.T) {
				_ = trees[who].rename(trees[who].root, name(), trees[who].root, name(), rapid.Uint32Range(0, 2).Draw(t, "flags"))
			},
			"close": func(t *rapid.T) {
				if held := handles[who]; len(held) > 0 {
					i := rapid.IntRange(0, len(held)-1).Draw(t, "handle")
					trees[who].release(held[i])
					handles[who] = append(held[:i], held[i+1:]...)
				}
			},
			"": func(t *rapid.T) {
				inodes := map[uint64]*node{}
				for _, n := range handles[0] {
					if other := inodes[n.ino]; other != nil && other != n {
						t.Fatalf("%s and %s have one inode number", n.name, other.name)
					}
					if inodes[n.ino] = n; n.parent != nil {
						if n.parent.parent == nil && n.parent != trees[0].root {
							t.Fatalf("%s is in a folder that has been removed", n.name)
						}
						kind := n.file.Type()
						again, err := trees[0].child(n.parent, n.name)
						if err != nil || again != n || again.file.Type() != kind {
							t.Fatalf("%s has changed its meaning: %v", n.name, err)
						}
						trees[0].release(again)
					}
				}
			},
		})

		saved := trees[0].save(new(int64(maxSavedContent)))
		if rapid.Bool().Draw(t, "emptied meanwhile") {
			for _, name := range []string{"a", "b", "c"} {
				if err := trees[1].volume.RemoveAll(name); !errors.Is(err, unix.ENOENT) {
					must(t, err)
				}
			}
		}
		restored := openTree(t, dir)
		restored.expectRestore(saved)
		nodes := []*node{restored.root}
		for _, name := range saved {
			n, err := restored.child(nodes[name.Parent], string(name.Name))
			if err != nil || n.file.Type() != name.Attrs.Type() {
				t.Fatalf("%s cannot be restored: %v", name.Name, err)
			}
			nodes = append(nodes, n)
		}

		for i, held := range [][]*node{handles[0], handles[1], nodes[1:]} {
			tree := append(trees[:], restored)[i]
			for _, n := range held {
				tree.release(n)
			}
			if len(tree.inodes) != 1 || tree.root.refs != 1 {
				t.Fatalf("%d nodes are left, and the root has %d references", len(tree.inodes), tree.root.refs)
			}
		}
	})
}
