package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/trace/sieve"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// agentTimeout bounds an agent's answer to a call that does no real work.
const agentTimeout = time.Minute

// machine is one guest, from its start until all that it held is released.
type machine struct {
	node    *Node
	driver  isolation.Driver
	place   *footprint.Footprint
	guest   *isolation.Machine
	session *wire.Session
	// images are held open and locked, so that no cache drops them.
	images []*os.File
	// booted is set if it did not start from saved memory, and trusting once the guest has its certificates.
	booted, trusting bool
	// configured is set once a guest that booted has its template's settings.
	configured bool
	// inert is set once it has waited in the pool of a built-in template: it has answered, has its certificates, and runs nothing of anyone's.
	inert bool
	// saving is set while a snapshot is taken, and outOfMemory if the host's kernel ended it.
	saving, outOfMemory atomic.Bool
	// gone is closed when the machine has been released.
	gone chan struct{}
	// about changes only as the machine is handed out.
	about description
	// traced is set if its system calls were asked for.
	traced bool
	sieve  sieve.Sieve
	// reading is how much of its use has been accounted for.
	reading reading

	mu    sync.Mutex // guards the fields below
	state state
	// These are set once, as the machine is handed out.
	sandbox *sandbox
	spec    Spec
	gateway *egress.Gateway
	// ancestor is the snapshot that it most likely resembles.
	ancestor *ancestor
	// keptSpent is how much egress the watchdog's record knows of.
	keptSpent int64
	// why is what calls get that the machine's end has cut off.
	why error
}

// launch is what a machine starts from.
type launch struct {
	about  description
	origin isolation.Origin
	// driver is set only if the machine cannot run on the installed runtime.
	driver   isolation.Driver
	ancestor *ancestor
	// started, if set, is called when the runtime has done its part.
	started func()
	trace   policy.Trace
	// traceLog is set unless the machine is for a pool.
	traceLog sieve.Log
}

// newPlace makes the folder and the cgroup for a machine of that shape. It
// takes the caps of a profile if callers' code may run from the first moment.
func (n *Node) newPlace(shape isolation.Shape, caps *policy.Profile) (*footprint.Footprint, error) {
	var id [8]byte // runsc matches IDs by prefix, so all have one length
	rand.Read(id[:])
	place, err := footprint.Create(n.dir.Name(), hex.EncodeToString(id[:]), n.config.Cgroups)
	if err != nil {
		return nil, err
	}
	// The runtime takes the number of CPUs to show from this.
	if err = place.Cgroup.LimitCPU(float64(shape.CPUs)); err == nil && caps != nil {
		err = n.limit(place, shape, *caps)
	}
	if err != nil {
		return nil, errors.Join(err, place.Destroy())
	}
	return place, nil
}

// start boots or restores a machine. It destroys the place if it fails.
func (n *Node) start(place *footprint.Footprint, l launch) (*machine, error) {
	m := &machine{
		node: n, driver: cmp.Or(l.driver, n.drivers[l.about.Shape.Tier]), place: place,
		about: l.about, booted: !l.origin.Memory, gone: make(chan struct{}),
	}
	if err := m.connect(l); err != nil {
		if place.Cgroup.OutOfMemory() {
			err = errors.Join(fault.New(fault.Invalid, "the sandbox did not start: it needs more memory than its limit"), err)
		}
		closeAll(m.images)
		defer m.closeTrace()
		return nil, errors.Join(err, place.Destroy())
	}
	m.ancestor = l.ancestor.retain()
	go m.awaitFailure()
	return m, nil
}

func (m *machine) connect(l launch) (err error) {
	if err := os.MkdirAll(m.node.config.ScratchDir(), 0o700); err != nil {
		return err
	}
	if m.images, err = holdImages(m.about.Shape); err != nil {
		return err
	}
	l.origin.Tracing = m.tracing(l)
	if m.guest, err = m.driver.Start(m.place, m.about.Shape, l.origin); err != nil {
		return err
	}
	if l.started != nil {
		l.started()
	}
	if m.session, err = wire.Dial(m.guest.Control, time.Now().Add(m.patience(agentTimeout))); err != nil {
		defer m.guest.Close()
		return explainMount(fmt.Errorf("%w: %s", err, m.guest.LastWords()), m.about.Shape.Mounts)
	}
	return nil
}

// awaitFailure ends a machine whose agent can no longer be reached.
func (m *machine) awaitFailure() {
	<-m.session.Done()
	m.mu.Lock()
	expected := m.state == ended || m.state == suspending
	m.mu.Unlock()
	if expected {
		return
	}
	cause := Crashed
	switch group := m.place.Cgroup; {
	case errors.Is(m.session.Err(), wire.ErrProtocol):
		cause = GuestFault
	case group.OutOfMemory():
		cause = OutOfMemory
		m.outOfMemory.Store(true)
	case group.OutOfTasks():
		cause = OutOfTasks
	case m.guest.Remote != nil:
		cause = cmp.Or(Cause(m.guest.Remote.Exceeded()), cause)
	}
	if cause.Limit() == "" {
		m.node.config.Log.Error("a guest failed", "machine", m.place.ID, "error", m.session.Err(), "console", m.guest.LastWords())
	}
	m.finish(End{Cause: cause})
}

// finish ends the machine and its sandbox, unless something else already is,
// and waits until it has been released.
func (m *machine) finish(end End) {
	m.mu.Lock()
	first := m.state.become(ended)
	if first {
		end.At = time.Now()
		m.why = &EndedError{end.Cause, end.Cause.Explain(m.spec.Profile)}
	}
	m.mu.Unlock()
	if first {
		m.release(true)
		if m.sandbox != nil {
			m.sandbox.leave(m.why, &end)
		} else {
			m.node.dropFromPools(m)
		}
		close(m.gone)
	}
	<-m.gone
}

// claim takes a machine that has been saved out of use, and reports whether it
// had not ended first. The caller then releases it, and closes gone.
func (m *machine) claim(why error) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	claimed := m.state.become(suspending)
	if claimed {
		m.why = why
	}
	return claimed
}

// release frees what the machine held. One that is not destroyed is left to the watchdog.
func (m *machine) release(destroy bool) {
	m.account(true)
	m.session.Close()
	m.guest.Close()
	if destroy {
		if err := m.place.Destroy(); err != nil {
			m.node.config.Log.Error("could not release a machine", "machine", m.place.ID, "error", err)
		}
	}
	m.closeTrace()
	if m.gateway != nil {
		m.gateway.Close()
	}
	closeAll(m.images)
	m.replaceAncestor(nil)
}

// call runs a call of the node's own, which no caller's context bounds.
func (m *machine) call(timeout time.Duration, request wire.Request, reply any) error {
	ctx, cancel := context.WithTimeout(m.node.closing, m.patience(timeout))
	defer cancel()
	return m.session.Do(ctx, wire.Call{Request: request, Reply: reply})
}

// setUp also gives the guest its certificates, if it is to have them and has none yet.
func (m *machine) setUp(setup wire.Setup, trust bool) (err error) {
	if trust && !m.trusting {
		if setup.Trust, err = m.node.config.Trust(); err != nil {
			return err
		}
		m.trusting = true
	}
	if err := m.call(agentTimeout, wire.Request{Setup: &setup}, nil); err != nil {
		return fmt.Errorf("setting up the guest: %w", err)
	}
	return nil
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

// explainMount tells the caller if a start failed, by the agent's last words in err, on the path of a volume.
func explainMount(err error, mounts []isolation.Mount) error {
	for _, mount := range mounts {
		if strings.Contains(err.Error(), wire.MountFailure(mount.Path)) {
			return errors.Join(fault.New(fault.Invalid,
				"a volume cannot be mounted at %q: in the sandbox, a file is in the way or a link leads to a system folder", mount.Path), err)
		}
	}
	return err
}
