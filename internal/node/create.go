package node

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// queueTimeout is how long a caller has waited in vain.
type queueTimeout time.Duration

func (queueTimeout) Error() string { return "the wait for a sandbox is over" }

// Started says how a sandbox was handed out.
type Started struct {
	At time.Time
	// Image and Runtime are digests.
	Image, Runtime string
	// Notice, if set, says why it has its files and not its memory.
	Notice string
	// setUp, if set, gets the guest's answer to its settings, which the hand-out has not waited for.
	setUp <-chan error
}

// AwaitGuest returns once the guest has its settings; calls wait for that by themselves. After an error, kill the sandbox.
func (s Started) AwaitGuest() error {
	if s.setUp == nil {
		return nil
	}
	return <-s.setUp
}

// Create hands out a machine that no caller has used: one of the template, or
// a copy of from if that is set. The timeout runs from then.
func (n *Node) Create(ctx context.Context, spec Spec, from *Capture, timeout time.Duration) (started Started, err error) {
	if len(spec.Mounts) > 0 && !n.Abilities(spec.Profile.Tier).Volumes {
		return started, lacks(spec.Profile.Tier, "mount volumes")
	}
	if spec.PauseAtDeadline && !n.Abilities(spec.Profile.Tier).SavesFiles {
		return started, lacks(spec.Profile.Tier, "pause a sandbox")
	}
	if err := n.checkTracing(spec.Profile); err != nil {
		return started, err
	}
	s := n.newSandbox(spec)
	until := func(now time.Time) time.Time { return now.Add(timeout) }
	err = s.withRoom(ctx, func(ctx context.Context) (err error) {
		switch {
		case from != nil:
			started, err = s.startFrom(ctx, from, until)
		case spec.Template.OneOff || len(spec.Mounts) > 0 || n.getsNoPool(spec):
			started, err = s.boot(ctx, until)
		default:
			started, err = s.takeFromPool(ctx, until)
		}
		return err
	})
	return started, err
}

// withRoom runs start when the sandbox has a slot, which it gives back if that fails.
func (s *sandbox) withRoom(ctx context.Context, start func(context.Context) error) error {
	n := s.node
	if err := n.begin(); err != nil {
		return err
	}
	defer n.work.Done()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(n.closing, func() { cancel(errClosed) })()
	var hasRoom atomic.Bool
	if wait := n.config.QueueTimeout; wait > 0 {
		defer time.AfterFunc(wait+n.config.BurstGrace, func() { cancel(queueTimeout(wait + n.config.BurstGrace)) }).Stop()
		defer time.AfterFunc(wait, func() {
			if !hasRoom.Load() || n.starts.waiting() == 0 || n.memory.isLow() {
				cancel(queueTimeout(wait))
			}
		}).Stop()
	}
	s.mu.Lock()
	had, tenant := s.hasSlot, s.spec.Tenant
	s.hasSlot = true
	s.mu.Unlock()
	if had {
		hasRoom.Store(true)
		return start(ctx)
	}
	err := n.room.acquire(ctx, tenant)
	if hasRoom.Store(err == nil); err != nil {
		err = n.explainWait(err, fmt.Sprintf("all %d places for sandboxes are taken; kill or pause one, or raise --max-sandboxes", n.config.MaxSandboxes))
	} else if err = start(ctx); err != nil {
		n.room.release()
	}
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.hasSlot = false
	}
	return err
}

func (n *Node) explainWait(err error, reason string) error {
	if waited, over := errors.AsType[queueTimeout](err); over {
		return fault.New(fault.Busy, "no sandbox was free within %s: %s", time.Duration(waited), reason)
	}
	return err
}

// awaitStart waits until the host can start another machine. Call started after it, once or more.
func (n *Node) awaitStart(ctx context.Context, tenant, tier string) (started func(), _ error) {
	if n.Abilities(tier).Remote {
		return func() {}, nil // it waits for another host, and must not hold up those that start here
	}
	if err := n.starts.acquire(ctx, tenant); err != nil {
		return nil, n.explainWait(err, "more are being asked for than this machine can start")
	}
	for n.memory.isLow() {
		select {
		case <-ctx.Done():
			n.starts.release()
			return nil, n.explainWait(context.Cause(ctx), "the machine is out of memory; kill or pause a sandbox")
		case <-time.After(100 * time.Millisecond):
		}
	}
	return sync.OnceFunc(n.starts.release), nil
}

// takeFromPool's further tries cover a machine that died in its pool, and a spoilt snapshot.
func (s *sandbox) takeFromPool(ctx context.Context, until func(time.Time) time.Time) (started Started, err error) {
	n := s.node
	for range spoiltAfter + 1 {
		var m *machine
		if m, err = n.take(ctx, s.spec); err == nil {
			// The caps are set while the agent answers. Nothing of the caller's runs before both are done.
			limited, shape, profile := make(chan error, 1), m.about.Shape, s.spec.Profile
			go func() { limited <- n.limit(m.place, shape, profile) }()
			started, err = s.handOut(m, until, func(m *machine) error {
				if err := <-limited; err != nil {
					return err
				}
				return startUpIfBooted(false)(m)
			})
			if err != nil {
				m.finish(End{Cause: Crashed})
			}
		}
		if _, refused := fault.As(err); err == nil || refused || ctx.Err() != nil || errors.Is(err, errPreparing) {
			break
		}
		n.config.Log.Warn("could not start a sandbox", "template", s.spec.Template.Name, "error", err)
	}
	return started, err
}

// boot starts a template afresh, for a shape that a pool would be wasted on.
func (s *sandbox) boot(ctx context.Context, until func(time.Time) time.Time) (Started, error) {
	n := s.node
	about, err := n.describe(ctx, s.spec.Template, s.spec.Profile)
	if err != nil {
		return Started{}, n.explainWait(err, "the template is being built, which takes a few minutes the first time")
	}
	about.Shape.Mounts = s.spec.Mounts
	return s.launch(ctx, launch{about: about}, until, startUpIfBooted(false))
}

// launch starts a machine that is the sandbox's from the first moment.
func (s *sandbox) launch(ctx context.Context, l launch, until func(time.Time) time.Time, prepare func(*machine) error) (Started, error) {
	n := s.node
	s.mu.Lock()
	tenant, profile := s.spec.Tenant, s.spec.Profile
	l.trace, l.traceLog = profile.Trace, s.spec.TraceLog
	s.mu.Unlock()
	// The turn is given back before the guest's first answer, which is the guest's to withhold.
	var err error
	if l.started, err = n.awaitStart(ctx, tenant, l.about.Shape.Tier); err != nil {
		return Started{}, err
	}
	place, err := n.newPlace(l.about.Shape, &profile)
	var m *machine
	if err == nil {
		m, err = n.start(place, l)
	}
	if l.started(); err != nil {
		return Started{}, err
	}
	started, err := s.handOut(m, until, prepare)
	if err != nil {
		m.finish(End{Cause: Crashed})
		if m.outOfMemory.Load() {
			err = fault.New(fault.Invalid, "the sandbox did not start: %s", ExplainLimit(wire.LimitMemory, profile))
		}
	} else if !m.booted {
		go m.resetConnections()
	}
	return started, err
}

// resetConnections tells a restored guest that the far ends of its connections have gone.
func (m *machine) resetConnections() {
	var open []wire.Connection
	_ = m.call(agentTimeout, wire.Request{Connections: &struct{}{}}, &open) // else each is reset at its next write
	for _, c := range open[:min(len(open), wire.MaxConnections)] {
		m.gateway.Reset(c.Local, c.Remote)
	}
}

// limit applies a profile's caps from outside the guest.
func (n *Node) limit(place *footprint.Footprint, shape isolation.Shape, profile policy.Profile) error {
	group, limits := place.Cgroup, profile.Limits
	if shape.Memory != 0 && shape.Memory != int64(limits.Memory) {
		return lacks(shape.Tier, "change the memory of a sandbox that is restored")
	}
	if group.Has(cgroup.Memory) && shape.Memory == 0 {
		used, err := memoryInUse(group, memoryThreshold(limits.Memory))
		if err != nil {
			return err
		}
		if used >= memoryThreshold(limits.Memory) {
			return fault.New(fault.Invalid, "%v of memory is too little: this template starts with %dMiB in use", limits.Memory, used>>20)
		}
	}
	err := errors.Join(
		group.LimitMemory(int64(n.memoryCap(shape.Tier, limits.Memory))),
		group.LimitTasks(n.drivers[shape.Tier].HostTasks(limits.Processes)),
	)
	if limits.CPUs != float64(shape.CPUs) {
		err = errors.Join(err, group.LimitCPU(limits.CPUs))
	}
	return err
}
