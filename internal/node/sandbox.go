package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// Spec is a sandbox as control has decided it.
type Spec struct {
	ID string
	// Tenant is whose turn a wait for a sandbox counts against.
	Tenant   string
	Template string
	Profile  policy.Profile
	Env      map[string]string
	// Files are settings for the guest, and Trust gives it the certificates that egress needs.
	Files  map[string]string
	Trust  bool
	Egress egress.Spec
	// OneShot ends with the server, since its caller does not come back.
	OneShot bool
}

// Started says when a sandbox was handed out, and the digest of its image.
type Started struct {
	At    time.Time
	Image string
}

// Create hands out a machine that no caller has used. The timeout runs from then.
func (n *Node) Create(ctx context.Context, spec Spec, timeout time.Duration) (started Started, err error) {
	if err := n.begin(); err != nil {
		return started, err
	}
	defer n.work.Done()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(n.closing, func() { cancel(errClosed) })()
	if wait := n.config.QueueTimeout; wait > 0 {
		defer time.AfterFunc(wait, func() { cancel(errQueueTimeout) }).Stop()
	}

	if err := n.room.acquire(ctx, spec.Tenant); err != nil {
		return started, n.explainWait(err, fmt.Sprintf("all %d places for sandboxes are taken; kill one, or raise --max-sandboxes", n.config.MaxSandboxes))
	}
	// A second try covers a machine that died in its pool, and a spoilt snapshot.
	for range 2 {
		var m *machine
		if m, err = n.take(ctx, spec); err == nil {
			if err = n.limit(m.place, m.shape, spec.Profile); err == nil {
				started.Image = strings.TrimSuffix(filepath.Base(m.shape.Image), ".erofs")
				started.At, err = m.handOut(spec, func(now time.Time) time.Time { return now.Add(timeout) })
			}
			if err != nil {
				m.finish(End{Cause: Crashed})
			}
		}
		if _, refused := fault.As(err); err == nil || refused || ctx.Err() != nil || errors.Is(err, errPreparing) {
			break
		}
		n.config.Log.Warn("could not start a sandbox", "template", spec.Template, "error", err)
	}
	if err != nil {
		n.room.release()
	}
	return started, err
}

var errQueueTimeout = errors.New("the wait for a sandbox is over")

func (n *Node) explainWait(err error, reason string) error {
	if errors.Is(err, errQueueTimeout) {
		return fault.New(fault.Busy, "no sandbox was free within %s: %s", n.config.QueueTimeout, reason)
	}
	return err
}

// limit applies a profile's caps from outside the guest.
func (n *Node) limit(place *footprint.Footprint, shape isolation.Shape, profile policy.Profile) error {
	group, limits := place.Cgroup, profile.Limits
	if group.Has(cgroup.Memory) {
		used, err := memoryInUse(group, memoryThreshold(limits.Memory))
		if err != nil {
			return err
		}
		if used >= memoryThreshold(limits.Memory) {
			return fault.New(fault.Invalid, "%v of memory is too little: this template starts with %dMiB in use", limits.Memory, used>>20)
		}
	}
	err := errors.Join(
		group.LimitMemory(int64(limits.Memory)),
		group.LimitTasks(n.drivers[shape.Tier].HostTasks(limits.Processes)),
	)
	if limits.CPUs != float64(shape.CPUs) {
		err = errors.Join(err, group.LimitCPU(limits.CPUs))
	}
	return err
}

// handOut makes the machine a sandbox's. The caller holds a slot of n.room,
// which passes to the machine unless this fails.
func (m *machine) handOut(spec Spec, deadlineFrom func(now time.Time) time.Time) (time.Time, error) {
	n := m.node
	if err := m.setUp(wire.Setup{Env: spec.Env, Files: spec.Files, MaxProcesses: spec.Profile.Limits.Processes}, spec.Trust); err != nil {
		return time.Time{}, err
	}
	now := time.Now()
	deadline := deadlineFrom(now)
	if err := m.keepUntil(spec, deadline); err != nil {
		return now, err
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.state.become(running) {
		return now, errors.New("the machine ended as it was handed out")
	}
	m.spec, m.deadline = spec, deadline
	m.gateway = n.config.World.Attach(m.guest.Link, spec.Egress)
	m.timer = time.AfterFunc(time.Until(deadline), m.expire)
	n.running[spec.ID] = m
	if m.place.Cgroup.Has(cgroup.Memory) {
		go m.watchMemory()
	}
	return now, nil
}

// keepUntil tells the watchdog that the machine holds state worth freezing.
func (m *machine) keepUntil(spec Spec, deadline time.Time) error {
	if !m.node.keeps(spec) {
		return nil
	}
	shape, err := json.Marshal(m.shape)
	if err != nil {
		return err
	}
	return m.place.SetKeep(footprint.Keep{Sandbox: spec.ID, Deadline: deadline, State: shape})
}

func (m *machine) expire() {
	m.mu.Lock()
	left := time.Until(m.deadline)
	if left > 0 {
		m.timer.Reset(left) // it was moved while the timer fired
	}
	m.mu.Unlock()
	if left <= 0 {
		m.finish(End{Cause: OutOfTime})
	}
}

// SetDeadline moves the time at which the node ends a sandbox.
func (n *Node) SetDeadline(id string, deadline time.Time) error {
	m, err := n.find(id)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.state != running {
		return m.endedErrorLocked()
	}
	if err := m.keepUntil(m.spec, deadline); err != nil {
		return err
	}
	m.deadline = deadline
	m.timer.Reset(time.Until(deadline))
	return nil
}

// SetNetwork changes what a sandbox may reach.
func (n *Node) SetNetwork(id string, network *policy.Network) error {
	m, err := n.find(id)
	if err == nil {
		m.gateway.Update(network)
	}
	return err
}

// Kill ends a sandbox, and returns when nothing of it is left.
func (n *Node) Kill(id string) error {
	m, err := n.find(id)
	if err != nil {
		return err
	}
	m.finish(End{Cause: Killed})
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.state == suspending {
		return errClosed
	}
	return nil
}

func (m *machine) endedErrorLocked() error {
	if m.state == suspending {
		return errClosed
	}
	return &EndedError{m.end.Cause, m.end.Cause.Explain(m.spec.Profile)}
}
