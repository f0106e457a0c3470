package control

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// deliveryPatience is how long a caller waits to be told that a sandbox is gone.
const deliveryPatience = 5 * time.Second

// delivery is a sandbox whose profile has await_sink, from its start until the sinks have its end.
// Its code stops when it ends, as any other's. Only the news waits.
type delivery struct {
	// shown is what lists have in its place meanwhile.
	shown atomic.Pointer[store.Sandbox]
	done  chan struct{}
}

// watchEnd is called before a sandbox can end, with its entry's lock or before any other has the entry.
func (c *Control) watchEnd(e *entry) {
	c.issueTokens(e)
	if e.record.Profile.AwaitSink {
		c.expectDelivery(e.record)
	}
}

func (c *Control) expectDelivery(record store.Sandbox) {
	d := &delivery{done: make(chan struct{})}
	d.show(record)
	c.evidence.deliveries.Store(record.ID, d)
}

func (d *delivery) show(record store.Sandbox) { d.shown.Store(new(asUnended(record))) }

func asUnended(record store.Sandbox) store.Sandbox {
	if record.State == store.Ended {
		record.State, record.Cause = store.Running, ""
	}
	return record
}

// sendEnd is called once a sandbox's end has been noted.
func (c *Control) sendEnd(record store.Sandbox) {
	found, awaited := c.evidence.deliveries.Load(record.ID)
	if !awaited {
		return
	}
	found.(*delivery).show(record)
	c.evidence.background.Go(func() {
		ctx := c.evidence.closing
		for c.AwaitSinks(ctx) != nil { // the log's failure is logged by those who write to it
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Second):
			}
		}
		c.release(record.ID, found.(*delivery))
	})
}

// AwaitSinks returns when every sink that confirms has all that is in the log now.
func (c *Control) AwaitSinks(ctx context.Context) error {
	if elsewhere := c.evidence.elsewhere; elsewhere != nil {
		if err := c.audit.Flush(ctx); err != nil {
			return err
		}
		return elsewhere(ctx)
	}
	checkpoint, err := c.audit.Seal(ctx)
	if err != nil {
		return err
	}
	return c.evidence.sinks.Await(ctx, checkpoint.Size)
}

func (c *Control) release(id string, d *delivery) {
	c.evidence.deliveries.Delete(id)
	close(d.done)
}

// findUndelivered withholds the ends that the last server could not send.
func (c *Control) findUndelivered(ctx context.Context) {
	if !slices.ContainsFunc(c.policy().Profiles(), func(p policy.Profile) bool { return p.AwaitSink }) {
		return
	}
	unsent := audit.Query{Action: "sandbox.end", From: c.evidence.sinks.Confirmed(), Since: time.Now().Add(-remembered)}
	_, err := c.audit.Read(ctx, unsent, func(event audit.Stored) bool {
		record, err := c.store.Sandbox(ctx, event.Sandbox)
		if _, known := c.evidence.deliveries.Load(record.ID); err == nil && !known && record.State == store.Ended && record.Profile.AwaitSink {
			c.expectDelivery(record)
			d, _ := c.evidence.deliveries.Load(record.ID)
			c.evidence.background.Go(func() {
				if c.evidence.sinks.Await(c.evidence.closing, event.Index+1) == nil {
					c.release(record.ID, d.(*delivery))
				}
			})
		}
		return true
	})
	if err != nil {
		c.log.Error("the audit log cannot be read", "error", err)
	}
}

// confirmGone is called before a caller is told that a sandbox has ended. Its error is what they are told instead.
func (c *Control) confirmGone(ctx context.Context, id string) error {
	if c.isFront() {
		return c.confirmShared(ctx, id)
	}
	found, awaited := c.evidence.deliveries.Load(id)
	if !awaited {
		return nil
	}
	c.evidence.sinks.Hurry()
	select {
	case <-found.(*delivery).done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(deliveryPatience):
		return errUnconfirmed(id)
	}
}

func errUnconfirmed(id string) error {
	return fault.New(fault.Unavailable, "sandbox %q is stopped, but its profile has await_sink and an audit sink lacks its record, "+
		"so it is not yet reported gone: ask again later", id)
}

// unlessUnconfirmed passes on the error of a call into a sandbox, but the news of its end only once that may be told.
func (c *Control) unlessUnconfirmed(ctx context.Context, id string, err error) error {
	if !fault.Is(err, fault.Gone) {
		return err
	}
	// A sandbox that is paused is gone only for that call.
	_, ended := errors.AsType[*node.EndedError](err)
	if _, live := c.live.Load(id); ended || !live {
		if withheld := c.confirmGone(ctx, id); withheld != nil {
			return withheld
		}
	}
	return err
}

// withUnconfirmed adds to a team's live sandboxes those that are not yet reported gone.
func (c *Control) withUnconfirmed(ctx context.Context, team string, live []store.Sandbox) (_ []store.Sandbox, err error) {
	var awaited []store.Sandbox
	if c.isFront() {
		awaited, err = c.withheldShared(ctx, team)
	}
	for _, found := range c.evidence.deliveries.Range {
		if record := *found.(*delivery).shown.Load(); record.Team == team {
			awaited = append(awaited, record)
		}
	}
	if err != nil || len(awaited) == 0 {
		return live, err
	}
	listed, count := map[string]bool{}, len(live)
	for _, record := range live {
		listed[record.ID] = true
	}
	for _, record := range awaited {
		if !listed[record.ID] {
			live, listed[record.ID] = append(live, record), true
		}
	}
	if len(live) > count {
		slices.SortStableFunc(live, func(a, b store.Sandbox) int { return a.StartedAt.Compare(b.StartedAt) })
	}
	return live, nil
}
