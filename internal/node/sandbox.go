package node

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/template"
	"github.com/caisson-sandbox/caisson/internal/trace/sieve"
)

// Spec is a sandbox as control has decided it.
type Spec struct {
	ID string
	// Tenant is whose turn a wait for a sandbox counts against.
	Tenant  string
	Account Account
	// Template has only its name if it is built in.
	Template template.Template
	Profile  policy.Profile
	Mounts   []isolation.Mount
	Env      map[string]string
	// Files are settings for the guest, and Trust gives it the certificates that egress needs.
	Files  map[string]string
	Trust  bool
	Egress egress.Spec
	// TraceLog receives what the guest's kernel has seen.
	TraceLog sieve.Log
	// OneShot ends with the server, since its caller does not come back.
	OneShot bool
	// PauseAtDeadline has the node call Hooks.Expired rather than end the sandbox.
	PauseAtDeadline bool
}

// sandbox is one that callers may use: it has a machine, or is hibernating.
type sandbox struct {
	node *Node
	id   string
	// turn is held while the sandbox is saved or woken.
	turn chan struct{}
	// gone is closed when it has left the node.
	gone chan struct{}
	// onKept, which needs the turn, is the last step of a hand-out that can fail.
	onKept func(at time.Time) error
	// unconfirmed, which needs the turn, is set while the sandbox may yet turn out to be another node's.
	unconfirmed bool

	mu      sync.Mutex // guards the fields below
	spec    Spec
	machine *machine
	// stopping has calls wait for the turn, since the machine may not outlast it.
	stopping bool
	// stalled refuses calls, while the sandbox is frozen past its deadline.
	stalled error
	// left is what calls get once it has ended or been paused.
	left error
	// hasSlot says whether it counts against the node's room.
	hasSlot  bool
	deadline time.Time
	timer    *time.Timer
	calls    int
	idle     idleness
}

func (n *Node) newSandbox(spec Spec) *sandbox {
	return &sandbox{node: n, id: spec.ID, spec: spec, turn: make(chan struct{}, 1), gone: make(chan struct{})}
}

func (s *sandbox) takeTurn(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.left != nil {
		<-s.turn
	}
	return s.left
}

func (s *sandbox) endTurn() {
	s.mu.Lock()
	s.stopping = false
	s.mu.Unlock()
	<-s.turn
}

// withTurn runs an operation that Close waits for. Its machine is nil if the sandbox hibernates.
func (n *Node) withTurn(ctx context.Context, id string, operation func(*sandbox, *machine) error) error {
	if err := n.begin(); err != nil {
		return err
	}
	defer n.work.Done()
	s, err := n.find(id)
	if err != nil {
		return err
	}
	if err := s.takeTurn(ctx); err != nil {
		return err
	}
	defer s.endTurn()
	return operation(s, s.current())
}

func (s *sandbox) current() *machine {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine
}

// enter returns a sandbox's machine, which it wakes if need be. The sandbox
// counts as busy until leave is called.
func (n *Node) enter(ctx context.Context, id string) (_ *machine, leave func(), _ error) {
	s, err := n.find(id)
	if err != nil {
		return nil, nil, err
	}
	s.countCall(1)
	leave = func() { s.countCall(-1) }
	for err == nil {
		s.mu.Lock()
		m, ready := s.machine, s.machine != nil && !s.stopping
		err = errors.Join(s.left, s.stalled)
		s.mu.Unlock()
		if err == nil && ready {
			return m, leave, nil
		}
		if err == nil {
			err = n.withTurn(ctx, id, func(s *sandbox, m *machine) error {
				if m != nil {
					return nil
				}
				return s.wake(ctx)
			})
		}
	}
	leave()
	return nil, nil, err
}

func (s *sandbox) countCall(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls += change
	s.idle = idleness{since: time.Now()}
}

// leave takes the sandbox off the node, unless something else has. If it has ended, end says how.
func (s *sandbox) leave(why error, end *End) {
	n := s.node
	s.mu.Lock()
	first, hadSlot := s.left == nil, s.hasSlot
	if first {
		s.left, s.machine, s.hasSlot = why, nil, false
		s.timer.Stop()
	}
	s.mu.Unlock()
	if !first {
		<-s.gone
		return
	}
	defer close(s.gone)
	if end != nil {
		n.hooks.Ended(s.id, *end)
		n.Discard(s.id)
	}
	n.mu.Lock()
	delete(n.sandboxes, s.id)
	n.mu.Unlock()
	if hadSlot {
		n.room.release()
	}
	n.refillSoon()
}

// end does not wait for a pause that is under way, which ending the machine cuts short.
func (s *sandbox) end(cause Cause) {
	for {
		if m := s.current(); m != nil {
			m.finish(End{Cause: cause})
		}
		if s.takeTurn(context.Background()) != nil {
			<-s.gone
			return
		}
		s.mu.Lock()
		hibernating, profile := s.machine == nil, s.spec.Profile
		s.mu.Unlock()
		if hibernating {
			s.leave(&EndedError{cause, cause.Explain(profile)}, &End{cause, time.Now()})
		}
		s.endTurn()
	}
}

// Kill ends a sandbox, and returns when nothing of it is left.
func (n *Node) Kill(id string) error { return n.End(id, Killed) }

// End is Kill with a cause.
func (n *Node) End(id string, cause Cause) error {
	s, err := n.find(id)
	if err != nil {
		return err
	}
	s.end(cause)
	if _, ended := errors.AsType[*EndedError](s.left); !ended {
		return s.left // it was saved first
	}
	return nil
}

// SetNetwork changes what a sandbox may reach.
func (n *Node) SetNetwork(id string, network *policy.Network) error {
	s, err := n.find(id)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spec.Egress.Network = network; s.machine != nil {
		s.machine.gateway.Update(network)
	}
	return s.left
}
