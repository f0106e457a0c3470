package node

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
)

// A snapshot's name in the store says what it is.
const (
	// currentPrefix is for all that there is of a sandbox with no machine.
	currentPrefix = "sandbox-"
	// earlierPrefix is for what a sandbox last resumed from, and has since moved past.
	earlierPrefix = "earlier-"
	namedPrefix   = "snapshot-"
)

// A snapshot has the same name in an archive.
const (
	SandboxPrefix  = currentPrefix
	SnapshotPrefix = namedPrefix
)

var errKeepsNothing = fault.New(fault.Unsupported, "only a server keeps sandboxes and snapshots: start one with caisson serve")

// keeps reports whether a sandbox may outlive its machine.
func (n *Node) keeps(spec Spec) bool {
	return n.snapshots != nil && !spec.OneShot && n.Abilities(spec.Profile.Tier).SavesFiles
}

// handsDown reports whether a sandbox that is running passes to the node's next run.
func (n *Node) handsDown(spec Spec) bool { return n.config.Archive == nil && n.keeps(spec) }

// Pause puts a sandbox on disk, or in the archive, and takes it off the node. After a failure it runs on.
func (n *Node) Pause(ctx context.Context, id string, filesOnly bool) error {
	return n.PauseWith(ctx, id, filesOnly, ErrPaused)
}

// PauseWith is Pause with the error that open calls get, which must match ErrPaused.
func (n *Node) PauseWith(ctx context.Context, id string, filesOnly bool, why error) error {
	if n.snapshots == nil {
		return errKeepsNothing
	}
	return n.withTurn(ctx, id, func(s *sandbox, m *machine) (err error) {
		if m != nil {
			err = s.putAway(m, n.lasting(), why, filesOnly)
		} else if filesOnly || n.config.Archive != nil {
			err = n.copySaved(n.snapshots, currentPrefix+id, currentPrefix+id, filesOnly)
		}
		if err == nil && n.config.Archive != nil {
			n.Discard(id)
		}
		if err == nil {
			s.leave(why, nil)
		} else if m != nil && s.stalledBy() != nil {
			_ = m.freeze(true) // as it was
		}
		return err
	})
}

// putAway trades the sandbox's machine for a snapshot. It needs the turn.
func (s *sandbox) putAway(m *machine, on shelf, why error, filesOnly bool) error {
	n := s.node
	s.mu.Lock()
	s.stopping = true
	// Neither a shutdown nor a deadline waits for the guest to change.
	tenant, must := s.spec.Tenant, errors.Is(why, errClosed) || errors.Is(why, ErrPaused) && !time.Now().Before(s.deadline)
	s.mu.Unlock()
	if err := n.saves.acquire(context.Background(), tenant); err != nil {
		return err
	}
	// An upload does not count, or storage that is slow to fail would keep all other pauses waiting.
	stored := sync.OnceFunc(n.saves.release)
	defer stored()
	forced := !filesOnly && !m.driver.Abilities().SavesMemory
	c, err := m.checkpoint(filesOnly || forced, true)
	if forced {
		c.about.Dropped = savesNoMemory(m.about.Shape.Tier)
	}
	if refusal := err; must && fault.Is(refusal, fault.Conflict) {
		c, err = m.checkpoint(true, true)
		c.about.Dropped = whyNoMemory(refusal)
	}
	if err != nil {
		return err
	}
	c.about.Hibernated, c.about.Paused = errors.Is(why, errHibernated), errors.Is(why, ErrPaused)
	saved, err := m.keep(c, on, currentPrefix+s.id, stored)
	saved.Release()
	if err == nil && !m.claim(why) {
		<-m.gone
		err = m.why
	}
	if err != nil {
		// A takeover would believe a snapshot that was left.
		err = errors.Join(err, n.snapshots.Remove(currentPrefix+s.id))
		c.proceed()
		return err
	}
	m.release(true)
	c.abandon()
	s.mu.Lock()
	s.machine = nil
	s.mu.Unlock()
	close(m.gone)
	n.remove(earlierPrefix + s.id)
	return nil
}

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
		saved, err := m.keep(c, n.lasting(), namedPrefix+name, func() {})
		if err == nil && !filesOnly {
			m.replaceAncestor((&ancestor{snapshot: saved}).retain())
		} else {
			saved.Release()
		}
		return err
	}, func(from shelf, saved string) error { return n.copySaved(from, saved, namedPrefix+name, filesOnly) })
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
			return stored(n.snapshots, currentPrefix+id)
		}
		return live(m)
	})
}

// savedName returns that of the latest snapshot that there is of a sandbox.
func (n *Node) savedName(id string) string {
	if n.config.Archive == nil && !n.snapshots.Has(currentPrefix+id) && n.snapshots.Has(earlierPrefix+id) {
		return earlierPrefix + id
	}
	return currentPrefix + id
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

// WasPaused reports whether a pause of a sandbox was finished, whatever control had time to record.
func (n *Node) WasPaused(id string) (at time.Time, paused bool) {
	about, ok := n.describeSaved(id)
	return about.SavedAt, ok && about.Paused
}

func (n *Node) describeSaved(id string) (about description, ok bool) {
	saved, err := n.snapshots.Open(currentPrefix + id)
	if err != nil {
		return about, false
	}
	defer saved.Release()
	err = saved.About(&about)
	return about, err == nil
}

// Discard removes what is stored of a sandbox that has no machine.
func (n *Node) Discard(id string) { n.remove(currentPrefix+id, earlierPrefix+id) }

// RemoveSnapshot removes a named one. Sandboxes that came of it keep what they need.
func (n *Node) RemoveSnapshot(name string) { n.remove(namedPrefix + name) }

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

// Resumption says how a sandbox that has no machine is to go on.
type Resumption struct {
	// FilesOnly boots it, and drops its memory.
	FilesOnly bool
	// Takeover is for one that was running when the node last ran. It has a right
	// to its place, and goes on hibernating if it was.
	Takeover bool
	// Until returns its deadline.
	Until func(now time.Time) time.Time
	// Confirm, if set, is the last step that can fail, but for the machine's own end.
	// Until it returns, no call enters the sandbox and no packet leaves it.
	Confirm func(at time.Time) error
}

// Resume continues a sandbox from its snapshot, which stays as it is after a failure.
func (n *Node) Resume(ctx context.Context, spec Spec, how Resumption) (started Started, err error) {
	if n.snapshots == nil {
		return started, errKeepsNothing
	}
	if err := n.checkTracing(spec.Profile); err != nil {
		return started, err
	}
	s := n.newSandbox(spec)
	s.turn <- struct{}{}
	defer s.endTurn()
	if how.Takeover {
		if n.config.Archive == nil && s.maySleepOn() {
			return s.sleepOn(how)
		}
		n.room.force()
		s.hasSlot = true
		defer func() {
			if err != nil {
				n.room.release()
			}
		}()
	}
	err = s.withRoom(ctx, func(ctx context.Context) error {
		started, err = s.restore(ctx, n.lasting(), how)
		return err
	})
	return started, err
}

// restore gives the sandbox a machine from its own snapshot.
func (s *sandbox) restore(ctx context.Context, from shelf, how Resumption) (Started, error) {
	n := s.node
	name := n.savedName(s.id)
	c, err := n.open(context.WithoutCancel(ctx), from, name, how.FilesOnly)
	if err != nil {
		return Started{}, err
	}
	defer c.Close()
	s.onKept, s.unconfirmed = how.Confirm, how.Confirm != nil
	defer func() { s.onKept, s.unconfirmed = nil, false }()
	if c.fetched || name == earlierPrefix+s.id {
		return s.startFrom(ctx, c, how.Until)
	}
	// The snapshot stays, as the last good state. It is marked as such once the watchdog
	// would keep the machine, and before any call can change that.
	n.remove(earlierPrefix + s.id)
	s.onKept = func(at time.Time) error {
		if err := n.snapshots.Rename(name, earlierPrefix+s.id); err != nil || how.Confirm == nil {
			return explainFullDisk(err)
		}
		return how.Confirm(at)
	}
	started, err := s.startFrom(ctx, c, how.Until)
	if err != nil && !n.snapshots.Has(name) {
		err = errors.Join(err, n.snapshots.Rename(earlierPrefix+s.id, name))
	}
	return started, err
}
