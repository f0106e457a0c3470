package node

import (
	"context"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// pauseRetry is how often a sandbox that could not be paused at its deadline is tried again.
const pauseRetry = 10 * time.Second

func (s *sandbox) expire() {
	s.mu.Lock()
	left, pause := time.Until(s.deadline), s.spec.PauseAtDeadline
	if left > 0 && s.left == nil {
		s.timer.Reset(left) // it was moved while the timer fired
	}
	s.mu.Unlock()
	if left > 0 || s.node.begin() != nil {
		return
	}
	defer s.node.work.Done()
	if !pause {
		s.end(OutOfTime)
	} else if err := s.node.hooks.Expired(s.id); err != nil {
		s.stall(err)
	}
}

// stall keeps both the deadline and the state of a sandbox that cannot be paused.
func (s *sandbox) stall(cause error) {
	if s.takeTurn(s.node.closing) != nil {
		return
	}
	defer s.endTurn()
	s.mu.Lock()
	m, due := s.machine, !time.Now().Before(s.deadline)
	if due {
		s.stalled = fault.New(fault.Unavailable,
			"the sandbox could not be paused at its deadline, and is frozen until it can be or its timeout is extended; the server's log says why")
		s.timer.Reset(pauseRetry)
	}
	s.mu.Unlock()
	if due && m != nil {
		_ = m.freeze(true) // without a freezer it runs on, out of its caller's reach
		s.node.config.Log.Error("could not pause a sandbox at its deadline, so it is frozen", "sandbox", s.id, "error", cause)
	}
}

func (s *sandbox) stalledBy() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stalled
}

// SetDeadline moves the time at which the node ends a sandbox.
func (n *Node) SetDeadline(id string, deadline time.Time) error {
	return n.withTurn(context.Background(), id, func(s *sandbox, m *machine) error {
		if m != nil && s.stalledBy() != nil {
			_ = m.freeze(false) // calls would show that it failed
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if m != nil {
			if err := m.keepUntil(deadline); err != nil {
				return err
			}
		}
		s.deadline, s.stalled = deadline, nil
		s.timer.Reset(time.Until(deadline))
		return s.left
	})
}
