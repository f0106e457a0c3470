package control

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// MaxForks is how many one call may ask for.
const MaxForks = 100

// ForkRequest asks for copies of a sandbox.
type ForkRequest struct {
	Sandbox string
	Count   int
	Timeout time.Duration
	// Key, if set, makes the call safe to repeat.
	Key string `json:"-"`
}

// Fork is one copy, or why it could not be made.
type Fork struct {
	Sandbox
	Err error
}

// Fork makes copies of a sandbox, running or paused, all from one moment. Each has
// the original's limits, network, volumes and metadata, and an ID, tokens and handles of its own.
func (c *Control) Fork(ctx context.Context, by Principal, request ForkRequest) (forks []Fork, _ error) {
	if request.Count < 1 || request.Count > MaxForks {
		return nil, fault.New(fault.Invalid, "the count must be from 1 to %d", MaxForks)
	}
	if err := c.require(by, Agent, "forking a sandbox"); err != nil {
		return nil, err
	}
	earlier, err := c.onlyOnce(ctx, by, request.Key, request, func(id store.Request) (_ []Sandbox, err error) {
		forks, err = c.fork(ctx, by, request, id)
		return nil, err
	})
	for _, sandbox := range earlier {
		forks = append(forks, Fork{Sandbox: sandbox})
	}
	for err == nil && len(forks) < request.Count {
		forks = append(forks, Fork{Err: fault.New(fault.Conflict, "the first request with this Idempotency-Key did not make this fork")})
	}
	return forks, err
}

func (c *Control) fork(ctx context.Context, by Principal, request ForkRequest, id store.Request) ([]Fork, error) {
	from := origin{request: id, details: audit.Details{"forkOf": request.Sandbox}}
	var parent store.Sandbox
	var network asked
	err := c.withTurn(ctx, by, request.Sandbox, func(e *entry, record store.Sandbox) (err error) {
		if err := cmp.Or(c.checkNotDraining(), c.checkNotHeld(record), checkCopyable(e, record), c.policy().Permits(record.Profile), record.Profile.CheckTimeout(request.Timeout)); err != nil {
			return err
		}
		if err := c.record(by.eventOn(record.ID, "sandbox.fork", audit.Details{"count": request.Count})); err != nil {
			return err
		}
		e.mu.Lock()
		parent, network = e.record, e.asked
		e.mu.Unlock()
		end := spanOf(ctx, "sandbox.capture", record)
		from.capture, err = c.node.Capture(ctx, record.ID)
		end(err)
		if err == nil {
			if err = c.checkStillNotHeld(record); err != nil {
				from.capture.Close()
			}
		}
		from.marks = e.marks() // afterwards, so that they cover all that it had read
		return err
	})
	if err != nil {
		return nil, err
	}
	defer from.capture.Close()

	forks := make([]Fork, request.Count)
	var starting sync.WaitGroup
	for i := range forks {
		asked := CreateRequest{Template: parent.Template, Timeout: request.Timeout, Metadata: maps.Clone(parent.Metadata), Lifecycle: parent.Lifecycle}
		e := c.newEntry(by, asked, from)
		e.record.Profile, e.record.Mounts, e.asked = parent.Profile, parent.Mounts, network
		starting.Go(func() { forks[i].Sandbox, forks[i].Err = c.launch(ctx, e, asked, from) })
	}
	starting.Wait()
	// Only a refusal of the whole call can say when to try again.
	if !slices.ContainsFunc(forks, func(f Fork) bool { return !isOverQuota(f.Err) }) {
		return nil, forks[0].Err
	}
	return forks, nil
}

func checkCopyable(e *entry, record store.Sandbox) error {
	if isOneShot(record) {
		return errOneShot
	}
	if e.tape() != nil {
		return fault.New(fault.Invalid, "a sandbox that records or replays a cassette cannot be forked or snapshotted, since a cassette is one sandbox's history")
	}
	return nil
}
