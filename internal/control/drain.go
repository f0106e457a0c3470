package control

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// MaxDrain is the longest that running sandboxes may be given.
	MaxDrain = 30 * 24 * time.Hour
	// drainRetry is how soon a sandbox that could not be paused is tried again.
	drainRetry = 30 * time.Second
)

var (
	errDraining = fault.New(fault.Unavailable, "the server is draining, and starts no sandbox or build: use another server, or try again later")
	errStopping = fault.New(fault.Unavailable, "the server is shutting down")
)

// operations are an operator's calls that go through every sandbox. Close waits for them.
type operations struct {
	closed atomic.Bool
	work   sync.RWMutex
}

func (o *operations) start() bool {
	if o.work.RLock(); o.closed.Load() {
		o.work.RUnlock()
		return false
	}
	return true
}

func (o *operations) done() { o.work.RUnlock() }

// draining lasts as long as the process: a restart ends it.
type draining struct {
	// state is nil unless the server is draining.
	state atomic.Pointer[Drain]

	mu    sync.Mutex // orders changes of state, and guards timer
	timer *time.Timer
	// paused holds a drainedSandbox for each that it has paused, by ID.
	paused sync.Map
}

type drainedSandbox struct {
	at   time.Time
	left time.Duration
}

// Drain is how far a drain has come.
type Drain struct {
	Draining bool `json:"draining"`
	// Deadline is when the sandboxes that still run are paused.
	Deadline time.Time `json:"deadline,omitzero"`
	// Running counts sandboxes that are starting too, and Builds those that wait.
	Running int `json:"running"`
	Builds  int `json:"builds"`
	// Paused counts those that this drain has paused.
	Paused int `json:"paused"`
	// Failed has the sandboxes that could not be paused, or could not be resumed when the drain was undone.
	Failed []Affected `json:"failed,omitempty"`
}

// IsDraining reports whether new work is refused.
func (c *Control) IsDraining() bool { return c.draining.state.Load() != nil }

func (c *Control) checkNotDraining() error {
	if c.IsDraining() {
		return errDraining
	}
	return nil
}

func (c *Control) mayDrain(by Principal, action string) error {
	err := c.requireOperator(by, action)
	if err == nil && c.isFront() {
		return fault.New(fault.Unsupported, "a cluster is drained one worker at a time: delete or evict a worker's pod, or send it SIGTERM, "+
			"and its sandboxes move to the others; \"caisson cluster workers\" shows how far that has come")
	}
	return err
}

// DrainStatus says how far a drain has come.
func (c *Control) DrainStatus(by Principal) (status Drain, _ error) {
	if err := c.mayDrain(by, "watching a drain"); err != nil {
		return status, err
	}
	if state := c.draining.state.Load(); state != nil {
		status = *state
	}
	status.Running = c.countSandboxes().active
	for range c.draining.paused.Range {
		status.Paused++
	}
	status.Builds = c.Builds()
	return status, nil
}

// StartDrain refuses new work from now on, and after the timeout pauses what still runs. A second call moves the deadline.
func (c *Control) StartDrain(by Principal, timeout time.Duration) (Drain, error) {
	if err := c.mayDrain(by, "draining the server"); err != nil {
		return Drain{}, err
	}
	d := &c.draining
	d.mu.Lock()
	defer d.mu.Unlock()
	state := &Drain{Draining: true, Deadline: time.Now().Add(timeout).UTC()}
	c.note(by.event("server.drain", audit.Details{"deadline": state.Deadline})) // refusing work is always safe
	c.log.Info("draining", "deadline", state.Deadline)
	d.state.Store(state)
	stopTimers(d.timer)
	d.timer = time.AfterFunc(timeout, func() { c.pauseTheRest(state) })
	return c.DrainStatus(by)
}

// pauseTheRest does no more once the drain has been undone, or given another deadline.
func (c *Control) pauseTheRest(state *Drain) {
	d := &c.draining
	if !c.operating.start() {
		return
	}
	defer c.operating.done()
	failed := c.forEachLive(func(e *entry) string {
		record := e.read()
		if record.State != store.Running || d.state.Load() != state || c.operating.closed.Load() {
			return ""
		}
		if isOneShot(record) || !c.node.Abilities(record.Profile.Tier).SavesFiles {
			_ = c.node.End(record.ID, node.Shutdown) // it may have ended by itself
			return ""
		}
		d.paused.Store(record.ID, drainedSandbox{}) // now, so that it is counted by the time that it no longer runs
		err := c.pauseFor(e, "drain", "it was paused because the server was being drained")
		after := e.read()
		if after.State == store.Paused {
			d.paused.Store(record.ID, drainedSandbox{after.PausedAt, record.EndAt.Sub(after.PausedAt)})
			return ""
		}
		if d.paused.Delete(record.ID); after.State == store.Running && !fault.Is(err, fault.Gone) {
			c.log.Error("a drain could not pause a sandbox", "sandbox", record.ID, "error", err)
			return "it could not be paused: " + outcomeOf(err)
		}
		return ""
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	next := &Drain{Draining: true, Deadline: state.Deadline, Failed: failed}
	if d.state.CompareAndSwap(state, next) && failed != nil {
		d.timer = time.AfterFunc(drainRetry, func() { c.pauseTheRest(next) })
	}
}

// EndDrain takes new work again, and resumes what the drain has paused, each with the time that it had left.
func (c *Control) EndDrain(by Principal) (Drain, error) {
	if err := c.mayDrain(by, "ending a drain"); err != nil {
		return Drain{}, err
	}
	if !c.operating.start() {
		return Drain{}, errStopping
	}
	defer c.operating.done()
	d := &c.draining
	d.mu.Lock()
	defer d.mu.Unlock()
	if !c.IsDraining() {
		return c.DrainStatus(by)
	}
	if err := c.record(by.event("server.undrain", nil)); err != nil {
		return Drain{}, err
	}
	c.log.Info("no longer draining")
	d.state.Store(nil)
	stopTimers(d.timer)
	failed := c.forEachLive(func(e *entry) string {
		record := e.read()
		found, _ := d.paused.Load(record.ID)
		was, paused := found.(drainedSandbox)
		if !paused || record.State != store.Paused || !record.PausedAt.Equal(was.at) || was.left <= 0 || c.operating.closed.Load() {
			return ""
		}
		owner := Principal{Team: record.Team, Name: record.Principal}
		if err := c.resume(context.Background(), owner, e, ConnectRequest{Timeout: was.left, unpaced: true}); err != nil {
			return "it stays paused: " + outcomeOf(err)
		}
		return ""
	})
	d.paused.Clear()
	status, err := c.DrainStatus(by)
	status.Failed = failed
	return status, err
}

// closeOperations comes before the node's close, so that no reload or drain takes that for a failure.
func (c *Control) closeOperations() {
	c.operating.closed.Store(true)
	c.operating.work.Lock()
	defer c.operating.work.Unlock()
	c.draining.mu.Lock()
	defer c.draining.mu.Unlock()
	stopTimers(c.draining.timer)
}
