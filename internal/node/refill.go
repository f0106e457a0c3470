package node

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// refillDelay lets a caller's first calls finish before a refill starts.
	// Low priority does not cover the kernel's locks or the CPU's caches.
	refillDelay = 25 * time.Millisecond
	// refillPatience is how long a refill runs at low priority on a busy machine.
	refillPatience = 3 * time.Second
	refillRetry    = 5 * time.Second
	prepareRetry   = time.Minute
	// poolIdle is how long a pool that is not pinned outlives its last use.
	poolIdle = 10 * time.Minute
)

// refill is a machine on its way into a pool.
type refill struct {
	done    chan struct{}
	machine *machine // set, or err is, before done is closed
	err     error
	// claimed is set once a caller waits for it.
	claimed atomic.Bool

	mu     sync.Mutex // guards the fields below
	place  *footprint.Footprint
	urgent bool
}

// claim waits for the machine, which is nearer than a new one would be.
func (r *refill) claim() (*machine, error) {
	r.claimed.Store(true)
	_ = r.promote() // fill tries again, and reports it
	<-r.done
	return r.machine, r.err
}

func (r *refill) promote() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.urgent = true
	if r.place == nil {
		return nil
	}
	return r.place.Cgroup.SetBackground(false)
}

func (r *refill) startInBackground(place *footprint.Footprint) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.place = place
	if !r.urgent {
		_ = place.Cgroup.SetBackground(true) // at worst it competes with callers
	}
}

func (n *Node) refillSoon() {
	select {
	case n.wakeRefill <- struct{}{}:
	default:
	}
}

func (n *Node) refillPools() {
	retry := time.NewTicker(refillRetry)
	defer retry.Stop()
	for {
		select {
		case <-n.closing.Done():
			return
		case <-retry.C:
			n.retireUnwanted()
		case <-n.wakeRefill:
		}
		select {
		case <-n.closing.Done():
			return
		case <-time.After(refillDelay):
		}
		if p, s, r := n.nextRefill(); r != nil {
			n.refillSoon() // for another worker now, or for this one after
			n.refill(p, s, r)
		}
	}
}

// nextRefill picks the pool in use that is emptiest. It picks none while
// callers are starting machines of their own.
func (n *Node) nextRefill() (*pool, *source, *refill) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var chosen *pool
	fewest := math.MaxInt
	n.resizePoolsLocked()
	for _, p := range n.pools {
		switch count := len(p.ready) + len(p.refills); {
		case time.Now().Before(p.retryAt) || p.isIdle():
		case p.source == nil && p.pinned:
			n.prepareLocked(p)
		case p.source != nil && count < min(fewest, p.size):
			chosen, fewest = p, count
		}
	}
	if chosen == nil || !n.starts.idle() || n.memory.isLow() {
		return nil, nil, nil
	}
	r := &refill{done: make(chan struct{})}
	chosen.refills = append(chosen.refills, r)
	return chosen, chosen.source, r
}

func (p *pool) isIdle() bool { return !p.pinned && time.Since(p.lastUsed) > poolIdle }

func (n *Node) refill(p *pool, s *source, r *refill) {
	defer close(r.done)
	var cost int64
	if r.machine, r.err = n.fill(p, s, r); r.err == nil {
		cost, _ = r.machine.place.Cgroup.MemoryInUse() // zero is unknown
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	i := slices.Index(p.refills, r)
	if i < 0 {
		return // a caller has claimed it
	}
	p.refills = slices.Delete(p.refills, i, i+1)
	if r.err == nil {
		p.ready, p.cost = append(p.ready, r.machine), cost
		p.demand.refilled(len(p.ready) >= p.size)
	} else if !n.closed {
		p.retryAt = time.Now().Add(refillRetry)
		n.config.Log.Error("could not refill a pool", "template", p.template.Name, "error", r.err)
	}
}

func (n *Node) fill(p *pool, s *source, r *refill) (*machine, error) {
	place, err := n.newPlace(s.about.Shape, s.caps)
	if err != nil {
		return nil, err
	}
	r.startInBackground(place)
	defer time.AfterFunc(refillPatience, func() { _ = r.promote() }).Stop()
	m, err := n.restore(p, s, place)
	if err != nil {
		return nil, err
	}
	if m.booted {
		err = m.configure()
	}
	if err == nil {
		err = m.setUp(wire.Setup{}, true)
	}
	// A restored guest maps its pages as it touches them. Do that before a caller waits for it.
	if err == nil && !r.claimed.Load() {
		err = m.call(agentTimeout, wire.Request{Warm: &s.about.Warm}, nil)
	}
	if err == nil {
		err = r.promote()
	}
	if err != nil {
		m.finish(End{Cause: Crashed})
		return nil, err
	}
	m.inert = s.caps == nil && !m.booted
	return m, nil
}

// retireUnwanted ends the pools that are idle, and the machines past a pool's size.
func (n *Node) retireUnwanted() {
	var retired []*machine
	n.mu.Lock()
	for key, p := range n.pools {
		retired = append(retired, p.trimLocked()...)
		if p.isIdle() && p.preparing == nil && len(p.refills) == 0 {
			retired = append(retired, p.ready...)
			delete(n.pools, key)
		}
	}
	n.mu.Unlock()
	for _, m := range retired {
		m.finish(End{Cause: Killed})
	}
}
