package node

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/archive"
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

// fingerprint covers all the programs of a runtime, by their names.
func fingerprint(tier string, runtime snapshot.Runtime) string {
	encoded, _ := json.Marshal([]any{tier, runtime}) // it is plain data
	return fmt.Sprintf("%x", sha256.Sum256(encoded))
}

// distrust says why the programs that came with another node's snapshot may not run here, or returns "".
func (n *Node) distrust(saved description) (string, error) {
	if installed, _, _ := n.installedRuntime(saved.Shape.Tier); installed.Digest == saved.Runtime.Digest {
		return "", nil
	}
	vouched, err := n.config.Archive.Vouched(n.closing, fingerprint(saved.Shape.Tier, saved.Runtime))
	if vouched || err != nil {
		return "", err
	}
	return "its memory needs the runtime that saved it, which no front of this cluster has had installed", nil
}

// Left is what a stopped machine has under a name.
type Left struct {
	// Current is unset if it has nothing, or only what a sandbox last resumed from.
	Current bool
	// Paused is set if it was saved for a pause, and not by a server that was stopping.
	Paused bool
	At     time.Time
}

func openLatest(from *snapshot.Store, name string) (*snapshot.Snapshot, error) {
	saved, err := from.Open(name)
	if id, ok := strings.CutPrefix(name, SandboxPrefix); ok && errors.Is(err, snapshot.ErrNotFound) {
		return from.Open(earlierPrefix + id)
	}
	return saved, err
}

// Inspect checks the files that Migrate would send. Current is set also with an error.
func Inspect(from *snapshot.Store, name string) (Left, error) {
	saved, err := openLatest(from, name)
	defer saved.Release()
	var about description
	if err == nil {
		err = errors.Join(saved.About(&about), saved.Check())
	}
	return Left{from.Has(name), about.Paused, about.SavedAt}, err
}

// Migrate puts a snapshot of a stopped machine's store in the archive, and vouches for its runtime.
// The name starts with SandboxPrefix or SnapshotPrefix.
func Migrate(ctx context.Context, from *snapshot.Store, catalogue *archive.Catalogue, to *archive.Client, name string) error {
	saved, err := openLatest(from, name)
	if err != nil {
		return err
	}
	defer saved.Release()
	var about description
	if err := saved.About(&about); err != nil {
		return err
	}
	if err := catalogue.Vouch(ctx, fingerprint(about.Shape.Tier, about.Runtime)); err != nil {
		return err
	}
	return saved.Archive(ctx, to, name, about.needs())
}
