package node

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// agentTimeout bounds an agent's answer to a call that does no real work.
const agentTimeout = time.Minute

// machine is one guest, from its start until all that it held is released.
type machine struct {
	node    *Node
	shape   isolation.Shape
	place   *footprint.Footprint
	guest   *isolation.Machine
	session *wire.Session
	// trusting is set once the guest has its certificates.
	trusting bool
	// gone is closed when the machine has been released.
	gone chan struct{}

	mu    sync.Mutex // guards the fields below
	state state
	// spec is set once, as the machine is handed out.
	spec     Spec
	gateway  *egress.Gateway
	deadline time.Time
	timer    *time.Timer
	end      End
}

// newPlace makes the folder and the cgroup for a machine of that shape.
func (n *Node) newPlace(shape isolation.Shape) (*footprint.Footprint, error) {
	var id [8]byte // runsc matches IDs by prefix, so all have one length
	rand.Read(id[:])
	place, err := footprint.Create(n.dir.Name(), hex.EncodeToString(id[:]), n.config.Cgroups)
	if err != nil {
		return nil, err
	}
	// The runtime takes the number of CPUs to show from this.
	if err := place.Cgroup.LimitCPU(float64(shape.CPUs)); err != nil {
		return nil, errors.Join(err, place.Destroy())
	}
	return place, nil
}

// start boots or restores a machine. It destroys the place if it fails.
func (n *Node) start(place *footprint.Footprint, shape isolation.Shape, snapshot string) (*machine, error) {
	err := os.MkdirAll(n.config.ScratchDir(), 0o700)
	var guest *isolation.Machine
	if err == nil {
		guest, err = n.drivers[shape.Tier].Start(place, shape, isolation.Origin{Dir: snapshot, Memory: snapshot != ""})
	}
	if err != nil {
		return nil, errors.Join(err, place.Destroy())
	}
	session, err := wire.Dial(guest.Control, time.Now().Add(agentTimeout))
	if err != nil {
		err = fmt.Errorf("%w: %s", err, guest.LastWords())
		guest.Close()
		return nil, errors.Join(err, place.Destroy())
	}
	m := &machine{node: n, shape: shape, place: place, guest: guest, session: session, gone: make(chan struct{})}
	go m.awaitFailure()
	return m, nil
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
	case group.OutOfTasks():
		cause = OutOfTasks
	}
	if cause.Limit() == "" {
		m.node.config.Log.Error("a guest failed", "machine", m.place.ID, "error", m.session.Err(), "console", m.guest.LastWords())
	}
	m.finish(End{Cause: cause})
}

// finish ends the machine, unless something else already is, and waits until
// it has been released.
func (m *machine) finish(end End) {
	m.mu.Lock()
	was := m.state
	first := m.state.become(ended)
	if first {
		end.At = time.Now()
		m.end = end
	}
	m.mu.Unlock()
	if first {
		m.release(was == running, &end)
	}
	<-m.gone
}

// release frees what the machine held. If a sandbox ended with it, end says how.
func (m *machine) release(handedOut bool, end *End) {
	n := m.node
	defer close(m.gone)
	m.session.Close()
	m.guest.Close()
	if err := m.place.Destroy(); err != nil {
		n.config.Log.Error("could not release a machine", "machine", m.place.ID, "error", err)
	}
	if m.gateway != nil {
		m.gateway.Close()
	}
	if !handedOut {
		n.dropFromPools(m)
		return
	}
	m.timer.Stop()
	if end != nil {
		n.onEnd(m.spec.ID, *end)
	}
	n.mu.Lock()
	delete(n.running, m.spec.ID)
	n.mu.Unlock()
	n.room.release()
	n.refillSoon()
}

// call runs a call of the node's own, which no caller's context bounds.
func (m *machine) call(timeout time.Duration, request wire.Request, reply any) error {
	ctx, cancel := context.WithTimeout(m.node.closing, timeout)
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
