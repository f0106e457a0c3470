package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// driftPause gathers a busy key's events into one write.
	driftPause = 250 * time.Millisecond
	// baselineTries is how often a change is made again that another process got ahead of.
	baselineTries = 20
)

type baselineKey struct{ team, principal string }

// driftQueue holds what the baselines have yet to be told.
type driftQueue struct {
	mu sync.Mutex
	// pending has a key for as long as a goroutine works for it.
	pending map[baselineKey]map[*watch]*alert.Use
	begun   map[baselineKey]bool
}

// noteUse leaves the database to a goroutine. A key's first sandbox starts its learning, even with no traffic.
func (c *Control) noteUse(w *watch, event audit.Event) {
	q, key := &c.alerts.drift, baselineKey{w.team, w.principal}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.pending == nil {
		q.pending, q.begun = map[baselineKey]map[*watch]*alert.Use{}, map[baselineKey]bool{}
	}
	uses, working := q.pending[key]
	use := uses[w]
	if use == nil {
		use = new(alert.Use)
	}
	if !use.Add(w.settings(), event.Action, alert.Details(event.Details)) && (q.begun[key] || event.Action != "sandbox.create") {
		return
	}
	if uses == nil {
		uses = map[*watch]*alert.Use{}
	}
	uses[w], q.pending[key], q.begun[key] = use, uses, true
	if !working && !c.alerts.learning.start(func() { c.learn(key) }) {
		delete(q.pending, key)
	}
}

func (q *driftQueue) take(key baselineKey) map[*watch]*alert.Use {
	q.mu.Lock()
	defer q.mu.Unlock()
	uses := q.pending[key]
	if q.pending[key] = nil; uses == nil {
		delete(q.pending, key)
	}
	return uses
}

func (c *Control) learn(key baselineKey) {
	for uses := c.alerts.drift.take(key); uses != nil; uses = c.alerts.drift.take(key) {
		found := map[*watch][]alert.Alert{}
		err := c.changeBaseline(context.Background(), key, func(b *alert.Baseline) {
			for w, use := range uses {
				found[w] = b.Apply(c.policy().Alerts.Drift, w.settings(), time.Now().UTC(), *use)
			}
		})
		if err != nil {
			c.log.Error("drift is not being watched, since a baseline cannot be kept", "principal", key.principal, "error", err)
		}
		for w, all := range found {
			for _, a := range all {
				c.raise(w, a)
			}
		}
		select {
		case <-time.After(driftPause):
		case <-c.alerts.closing:
		}
	}
}

func decodeBaseline(stored store.Baseline) (*alert.Baseline, error) {
	b := alert.NewBaseline(time.Now().UTC())
	if stored.Revision == 0 {
		return b, nil
	}
	if err := json.Unmarshal([]byte(stored.Encoded), b); err != nil {
		return nil, err
	}
	if b.Version != alert.BaselineVersion {
		return nil, fmt.Errorf("it is of version %d, and this Caisson reads %d", b.Version, alert.BaselineVersion)
	}
	return b, nil
}

// changeBaseline uses the data directory's database, which runs without a server share.
func (c *Control) changeBaseline(ctx context.Context, key baselineKey, change func(*alert.Baseline)) error {
	shared, err := c.teamRecords()
	if err != nil {
		return err
	}
	for range baselineTries {
		stored, err := shared.Baseline(ctx, key.team, key.principal)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		b, err := decodeBaseline(stored)
		if err != nil {
			return err
		}
		change(b)
		encoded, _ := json.Marshal(b) // it is plain data
		stored.Team, stored.Principal, stored.Encoded = key.team, key.principal, string(encoded)
		if err := shared.PutBaseline(ctx, stored); !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return errors.New("other processes keep changing it")
}

// Baseline is what is usual for the keys of one name.
type Baseline struct {
	Principal string `json:"principal"`
	*alert.Baseline
}

// Baselines returns those of the caller's team. An agent does not see them, since they say how to stay unnoticed.
func (c *Control) Baselines(ctx context.Context, by Principal) ([]Baseline, error) {
	if err := c.require(by, Approver, "seeing baselines"); err != nil {
		return nil, err
	}
	shared, err := c.secrets()
	if err != nil {
		return nil, err
	}
	stored, err := shared.Baselines(ctx, by.Team)
	all := make([]Baseline, len(stored))
	for i := 0; i < len(stored) && err == nil; i++ {
		all[i].Principal = stored[i].Principal
		all[i].Baseline, err = decodeBaseline(stored[i])
	}
	return all, err
}

// Relearn forgets a principal's baseline, and starts its learning again.
func (c *Control) Relearn(ctx context.Context, by Principal, principal string) error {
	if err := c.require(by, Admin, "resetting a baseline"); err != nil {
		return err
	}
	shared, err := c.secrets()
	if err != nil {
		return err
	}
	if _, err = shared.Baseline(ctx, by.Team, principal); errors.Is(err, store.ErrNotFound) {
		return fault.New(fault.NotFound, "no key named %.64q has a baseline", principal)
	}
	if err == nil {
		err = c.record(by.event("alert.relearn", audit.Details{"name": principal}))
	}
	if err != nil {
		return err
	}
	return c.changeBaseline(ctx, baselineKey{by.Team, principal}, func(b *alert.Baseline) {
		*b = *alert.NewBaseline(time.Now().UTC())
		b.Apply(c.policy().Alerts.Drift, new(alert.Settings), b.Since, alert.Use{})
	})
}
