package node

import (
	"maps"

	"github.com/caisson-sandbox/caisson/internal/snapshot"
)

// defaultArchiveCache has room for the warm packs of a few dozen other nodes.
const defaultArchiveCache = 4 << 30

// shelf is where snapshots have their names.
type shelf interface {
	Open(name string) (*snapshot.Snapshot, error)
	Keep(name string, saved *snapshot.Snapshot) error
}

// lasting returns the shelf of paused sandboxes and named snapshots. Those that hibernate are always in the node's own store.
func (n *Node) lasting() shelf {
	if n.config.Archive == nil {
		return n.snapshots
	}
	return archiveShelf{n}
}

// archiveShelf leaves no name in the node's store, where another node's work would make it stale.
type archiveShelf struct{ node *Node }

func (a archiveShelf) Open(name string) (*snapshot.Snapshot, error) {
	n, programs := a.node, map[string]string{}
	for tier, driver := range n.drivers {
		if names, _ := driver.Programs(); len(names) > 0 {
			_, installed, _ := n.installedRuntime(tier) // what cannot be read is downloaded
			maps.Copy(programs, installed)
		}
	}
	return n.snapshots.Fetch(n.closing, n.config.Archive, name, func(digest string) string {
		if path, ok := programs[digest]; ok {
			return path
		}
		return n.imagePath(digest + imageSuffix)
	})
}

func (a archiveShelf) Keep(name string, saved *snapshot.Snapshot) error {
	var about description
	if err := saved.About(&about); err != nil {
		return err
	}
	return saved.Archive(a.node.closing, a.node.config.Archive, name, about.needs())
}
