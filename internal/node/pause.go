package node

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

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
			err = n.copySaved(n.snapshots, SandboxPrefix+id, SandboxPrefix+id, filesOnly)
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
	saved, err := m.keep(c, on, SandboxPrefix+s.id, stored)
	saved.Release()
	if err == nil && !m.claim(why) {
		<-m.gone
		err = m.why
	}
	if err != nil {
		// A takeover would believe a snapshot that was left.
		err = errors.Join(err, n.snapshots.Remove(SandboxPrefix+s.id))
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

// WasPaused reports whether a pause of a sandbox was finished, whatever control had time to record.
func (n *Node) WasPaused(id string) (at time.Time, paused bool) {
	about, ok := n.describeSaved(id)
	return about.SavedAt, ok && about.Paused
}

// ErrPaused is what a call gets whose sandbox is paused. It has the words by which
// E2B's clients know one that is not running.
var ErrPaused = fault.New(fault.Gone, "The sandbox was not found running: it is paused, and connecting to it resumes it")

// pausedError is ErrPaused in other words.
type pausedError struct{ said error }

func (e pausedError) Error() string        { return e.said.Error() }
func (e pausedError) Unwrap() error        { return e.said }
func (e pausedError) Is(target error) bool { return target == ErrPaused }

// PausedBecause returns an ErrPaused for a sandbox that connecting does not resume.
func PausedBecause(format string, args ...any) error {
	return pausedError{fault.New(fault.Gone, "The sandbox was not found running: "+format, args...)}
}
