package node

import (
	"context"
	"errors"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
)

// A snapshot's name in the store says what it is. It has the same in an archive.
const (
	// SandboxPrefix is for all that there is of a sandbox with no machine.
	SandboxPrefix = "sandbox-"
	// earlierPrefix is for what a sandbox last resumed from, and has since moved past.
	earlierPrefix = "earlier-"
	// SnapshotPrefix is for one that a caller has taken.
	SnapshotPrefix = "snapshot-"
)

var errKeepsNothing = fault.New(fault.Unsupported, "only a server keeps sandboxes and snapshots: start one with caisson serve")

// Snapshot stores a sandbox, running or paused, under a name. The sandbox stays as it is.
func (n *Node) Snapshot(ctx context.Context, id, name string, filesOnly bool) error {
	if n.snapshots == nil {
		return errKeepsNothing
	}
	return n.withState(ctx, id, func(m *machine) error {
		c, err := m.checkpoint(filesOnly, false)
		if err != nil {
			return err
		}
		c.proceed()
		saved, err := m.keep(c, n.lasting(), SnapshotPrefix+name, func() {})
		if err == nil && !filesOnly {
			m.replaceAncestor((&ancestor{snapshot: saved}).retain())
		} else {
			saved.Release()
		}
		return err
	}, func(from shelf, saved string) error { return n.copySaved(from, saved, SnapshotPrefix+name, filesOnly) })
}

// withState calls live with a sandbox's machine, or else stored with the name of its snapshot.
func (n *Node) withState(ctx context.Context, id string, live func(*machine) error, stored func(from shelf, name string) error) error {
	if _, err := n.find(id); fault.Is(err, fault.Gone) && n.snapshots != nil {
		if err := n.begin(); err != nil {
			return err
		}
		defer n.work.Done()
		return stored(n.lasting(), n.savedName(id))
	}
	return n.withTurn(ctx, id, func(s *sandbox, m *machine) error {
		switch stalled := s.stalledBy(); {
		case stalled != nil:
			return stalled
		case m == nil:
			return stored(n.snapshots, SandboxPrefix+id)
		}
		return live(m)
	})
}

// savedName returns that of the latest snapshot that there is of a sandbox.
func (n *Node) savedName(id string) string {
	if n.config.Archive == nil && !n.snapshots.Has(SandboxPrefix+id) && n.snapshots.Has(earlierPrefix+id) {
		return earlierPrefix + id
	}
	return SandboxPrefix + id
}

// copySaved gives a snapshot, or only its files, a name that lasts.
func (n *Node) copySaved(from shelf, name, to string, filesOnly bool) error {
	if !filesOnly {
		saved, err := from.Open(name)
		if err != nil {
			return explainSaved(err)
		}
		defer saved.Release()
		return explainFullDisk(n.lasting().Keep(to, saved))
	}
	c, err := n.open(context.Background(), from, name, true)
	if err != nil {
		return err
	}
	defer c.Close()
	images, err := holdImages(c.about.Shape)
	if err != nil {
		return err
	}
	defer closeAll(images)
	c.about.FilesOnly, c.about.Hibernated = true, false
	files, err := n.store(c.dir, c.about, images, c.ancestor)
	if err == nil {
		defer files.Release()
		err = n.lasting().Keep(to, files)
	}
	return explainFullDisk(err)
}

// explainSaved says what a caller can do about a snapshot that does not open.
func explainSaved(err error) error {
	switch {
	case errors.Is(err, snapshot.ErrNotFound):
		return fault.New(fault.Damaged, "the snapshot is damaged: its manifest is missing from the server's data directory")
	case errors.Is(err, snapshot.ErrDamaged):
		return fault.New(fault.Damaged, "%v; nothing of it was restored, and it is kept as it is. "+
			"If only its memory is damaged, it can still be resumed from disk only", err)
	}
	return explainFullDisk(err)
}

func (n *Node) describeSaved(id string) (about description, ok bool) {
	saved, err := n.snapshots.Open(SandboxPrefix + id)
	if err != nil {
		return about, false
	}
	defer saved.Release()
	err = saved.About(&about)
	return about, err == nil
}

// Discard removes what is stored of a sandbox that has no machine.
func (n *Node) Discard(id string) { n.remove(SandboxPrefix+id, earlierPrefix+id) }

// RemoveSnapshot removes a named one. Sandboxes that came of it keep what they need.
func (n *Node) RemoveSnapshot(name string) { n.remove(SnapshotPrefix + name) }

func (n *Node) remove(names ...string) {
	for _, name := range names {
		if n.snapshots == nil {
			return
		}
		if err := n.snapshots.Remove(name); err != nil {
			n.config.Log.Warn("could not remove a snapshot; the next start tries again", "name", name, "error", err)
		}
	}
}
