package node

import (
	"context"
	"errors"
	"time"
)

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
