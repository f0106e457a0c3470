package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	idleInterval = time.Second
	// idleUnderPressure takes the place of a profile's wait while memory or room is short.
	idleUnderPressure = 2 * time.Second
	// quietShare is how much of a core a guest may use and still count as idle.
	quietShare = 0.02
	// busyRecheck spares a guest that is quiet, but not idle, from being asked all the time.
	busyRecheck     = 10 * time.Second
	activityTimeout = 5 * time.Second
)

// errHibernated is seen by no caller, since a sandbox with a call open does not hibernate.
var errHibernated = errors.New("the sandbox is hibernating")

// idleness is what is known of a sandbox since its last call.
type idleness struct {
	since time.Time
	// sampled is when it had used that much CPU time.
	sampled time.Time
	cpu     time.Duration
	// notBefore holds back the next try.
	notBefore time.Time
}

func (n *Node) hibernateIdle() {
	ticker := time.NewTicker(idleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-n.closing.Done():
			return
		case <-ticker.C:
		}
		// One at a time would fall behind the creates of a machine that is short of memory.
		inParallel(n.quietSandboxes(), func(s *sandbox) {
			if n.closing.Err() == nil {
				s.hibernate()
			}
		})
	}
}

func (n *Node) underPressure() bool {
	return n.memoryIsShort() || n.roomIsMemory && n.room.waiting() > 0
}

// quietSandboxes returns those that look idle from outside, the longest first.
func (n *Node) quietSandboxes() (quiet []*sandbox) {
	pressed, since := n.underPressure(), map[*sandbox]time.Time{}
	for _, m := range n.awake() {
		s := m.sandbox
		s.mu.Lock()
		if s.machine == m && n.keeps(s.spec) {
			m.noteSpending(s.deadline)
			if m.driver.Abilities().SavesMemory && s.isDueLocked(pressed) && s.isQuietLocked() {
				quiet, since[s] = append(quiet, s), s.idle.since
			}
		}
		s.mu.Unlock()
	}
	slices.SortFunc(quiet, func(a, b *sandbox) int { return since[a].Compare(since[b]) })
	return quiet
}

func (s *sandbox) isDueLocked(pressed bool) bool {
	wait := s.spec.Profile.HibernateAfter
	if pressed {
		wait = min(wait, idleUnderPressure)
	}
	if s.machine != nil && s.machine.gateway.InUse() {
		s.idle = idleness{since: time.Now()}
	}
	return wait > 0 && s.machine != nil && s.calls == 0 && s.stalled == nil &&
		time.Since(s.idle.since) >= wait && time.Now().After(s.idle.notBefore)
}

// isQuietLocked finds the threads at work that the guest agent cannot know of.
func (s *sandbox) isQuietLocked() bool {
	cpu, _ := s.machine.place.Cgroup.CPUTime() // without a cgroup, the agent's word is all there is
	last := s.idle
	s.idle.sampled, s.idle.cpu = time.Now(), cpu
	return !last.sampled.IsZero() && float64(cpu-last.cpu) < quietShare*float64(time.Since(last.sampled))
}

// hibernate trades an idle sandbox's machine for a snapshot. A guest that lies
// about being idle stops only itself.
func (s *sandbox) hibernate() {
	n := s.node
	if s.takeTurn(n.closing) != nil {
		return
	}
	defer s.endTurn()
	pressed := n.underPressure()
	s.mu.Lock()
	m, due := s.machine, s.isDueLocked(pressed)
	s.stopping = due
	s.mu.Unlock()
	if !due {
		return
	}
	var activity wire.Activity
	err := m.call(activityTimeout, wire.Request{Activity: &struct{}{}}, &activity)
	if err == nil && activity.Busy == "" {
		if err = s.putAway(m, n.snapshots, errHibernated, false); err == nil {
			s.giveUpSlot()
			n.hooks.Hibernated(s.id, true)
			return
		}
		n.config.Log.Warn("could not hibernate a sandbox", "sandbox", s.id, "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	wait := min(busyRecheck, s.spec.Profile.HibernateAfter)
	if err != nil {
		wait = time.Minute
	}
	s.idle.notBefore, s.idle.sampled = time.Now().Add(wait), time.Time{}
}

// giveUpSlot leaves alone a capacity that the operator chose, which counts sandboxes and not memory.
func (s *sandbox) giveUpSlot() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.node.roomIsMemory && s.hasSlot {
		s.hasSlot = false
		s.node.room.release()
	}
}

// wake needs the turn.
func (s *sandbox) wake(ctx context.Context) error {
	err := s.withRoom(ctx, func(ctx context.Context) error {
		_, err := s.restore(ctx, s.node.snapshots, Resumption{Until: func(time.Time) time.Time {
			s.mu.Lock()
			defer s.mu.Unlock()
			return s.deadline
		}})
		return err
	})
	if err == nil {
		s.node.hooks.Hibernated(s.id, false)
	}
	return err
}

// maySleepOn reports whether a sandbox was hibernating, and could wake here with its memory.
func (s *sandbox) maySleepOn() bool {
	n := s.node
	about, ok := n.describeSaved(s.id)
	return ok && about.Hibernated && n.drivers[about.Shape.Tier] != nil &&
		n.prepareTier(n.closing, about.Shape.Tier) == nil && n.obstacleTo(about) == ""
}

// sleepOn takes over a sandbox without waking it.
func (s *sandbox) sleepOn(how Resumption) (Started, error) {
	n, now := s.node, time.Now()
	deadline := how.Until(now)
	if how.Confirm != nil {
		if err := how.Confirm(now); err != nil {
			return Started{}, err
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasSlot = !n.roomIsMemory; s.hasSlot {
		n.room.force()
	}
	s.publishLocked(deadline)
	return Started{At: now}, nil
}

// IsHibernating reports whether a sandbox is.
func (n *Node) IsHibernating(id string) bool {
	s, err := n.find(id)
	return err == nil && s.current() == nil
}
