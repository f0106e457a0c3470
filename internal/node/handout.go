package node

import (
	"errors"
	"maps"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// handOut makes the machine the sandbox's, once prepare, if set, has succeeded.
func (s *sandbox) handOut(m *machine, until func(now time.Time) time.Time, prepare func(*machine) error) (Started, error) {
	n := s.node
	s.mu.Lock()
	spec := s.spec
	s.mu.Unlock()
	spec.Egress.Spent = m.about.Spent
	release := func() {}
	m.mu.Lock()
	if m.spec = spec; m.state == unused {
		m.gateway = n.config.World.Attach(m.guest.Link, spec.Egress)
		if !m.booted || s.unconfirmed {
			// What a restored guest sent before a hand-out that fails would count against nothing.
			release = m.gateway.Hold()
		}
	}
	m.mu.Unlock()

	// A guest that was booted has no variables yet, and one that was restored needs only the new ones.
	env := map[string]string{}
	maps.Copy(env, m.about.Env)
	maps.Copy(env, spec.Env)
	setup := wire.Setup{Env: spec.Env, Files: spec.Files, MaxProcesses: spec.Profile.Limits.Processes}
	if m.about.Env = env; m.booted {
		setup.Env, spec.Trust = env, spec.Trust || m.about.Trusts
	}
	if m.booted && !m.configured {
		if err := m.configure(); err != nil {
			return Started{}, err
		}
	}
	m.trusting = m.trusting || m.about.Trusts && !m.booted
	// A worker's row takes as long to commit as the guest does to answer, so the two overlap.
	// Where sandboxes outlive the server, a crash could then leave a row whose guest lacks its variables.
	var answered chan error
	if m.inert && n.config.Archive != nil {
		answered = make(chan error, 1)
		go func() { answered <- m.setUp(setup, false) }()
	} else if err := m.setUp(setup, spec.Trust); err != nil {
		return Started{}, err
	}
	m.about.Trusts = m.about.Trusts || m.trusting
	if prepare != nil {
		if err := prepare(m); err != nil {
			return Started{}, err
		}
	}
	if answered == nil {
		if err := m.traceAsCallers(spec); err != nil {
			return Started{}, err
		}
	}
	now := time.Now()
	deadline := until(now)
	err := m.keepUntil(deadline)
	if err == nil && s.onKept != nil {
		err = s.onKept(now)
	}
	if err != nil {
		return Started{}, err
	}
	m.openAccount(now)

	n.mu.Lock()
	defer n.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.state.become(running) {
		return Started{}, errors.New("the machine ended as it was handed out")
	}
	if s.spec.Egress.Network != spec.Egress.Network {
		m.gateway.Update(s.spec.Egress.Network)
	}
	release()
	m.sandbox, s.machine = s, m
	s.spec.Env, s.spec.Files, s.spec.Trust = nil, nil, false // a later restore must not undo what the guest has changed
	s.publishLocked(deadline)
	if m.place.Cgroup.Has(cgroup.Memory) && m.about.Shape.Memory == 0 {
		go m.watchMemory()
	} else if m.about.Shape.Memory != 0 && spec.Profile.OOMKillsSandbox && m.driver.Abilities().Linux {
		go m.awaitOOM()
	}
	started := Started{At: now, Image: imageDigest(m.about.Shape.Image), Runtime: m.about.Runtime.Digest}
	if answered != nil {
		started.setUp = s.holdUntilLocked(answered, m, spec)
	}
	return started, nil
}

// holdUntilLocked keeps all else from a new sandbox until its guest has answered, and for good if that is an error.
func (s *sandbox) holdUntilLocked(answered <-chan error, m *machine, spec Spec) <-chan error {
	s.turn <- struct{}{} // none can have it yet
	s.stopping = true
	outcome := make(chan error, 1)
	go func() {
		err := <-answered
		if err == nil {
			err = m.traceAsCallers(spec)
		}
		s.mu.Lock()
		s.stalled = err
		s.mu.Unlock()
		s.endTurn()
		outcome <- err
	}()
	return outcome
}

// publishLocked lets calls find the sandbox. It needs the node's lock too.
func (s *sandbox) publishLocked(deadline time.Time) {
	s.deadline, s.idle = deadline, idleness{since: time.Now()}
	if s.timer == nil {
		s.timer = time.AfterFunc(time.Until(deadline), s.expire)
	}
	s.node.sandboxes[s.id] = s
}
