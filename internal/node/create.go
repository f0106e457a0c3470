package node

import (
	"context"
	"errors"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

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
