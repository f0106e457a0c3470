package control

import (
	"context"
	"errors"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// endGrace is how long after a sandbox's row has ended its worker may still bring the record of that.
	endGrace = 15 * time.Second
	// askEvery paces a caller's wait for a release, which any front may grant.
	askEvery = 50 * time.Millisecond
)

// ScrubEvent masks all of its team's secrets in an event from a worker, which knows only some. If it fails, ask again later.
func (c *Control) ScrubEvent(event *audit.Event) error {
	if len(event.Details) == 0 {
		return nil
	}
	scrubber, _, err := c.guardFor(event.Team, scrubbed)
	if err == nil {
		event.Details = c.maskWith(scrubber).Scrub(event.Details)
	}
	return err
}

// releaseDelivered lets be known the ends that the sinks now have, and records those that no worker will.
func (c *Control) releaseDelivered(ctx context.Context, grace time.Duration) error {
	c.evidence.sinks.Refresh(ctx)
	unrecorded, err := c.evidence.shared.ReleaseAll(ctx, c.evidence.sinks.Confirmed(), grace)
	for _, id := range unrecorded {
		record, unread := c.store.Sandbox(ctx, id)
		if unread == nil || errors.Is(unread, store.ErrNotFound) { // else it comes round again
			record.ID = id
			c.note(eventOf(record, "sandbox.end", audit.Details{"cause": record.Cause, "late": true}))
		}
	}
	return err
}

// confirmShared is confirmGone on a front, which knows of a sandbox only what the database says.
func (c *Control) confirmShared(ctx context.Context, id string) error {
	v, deadline := &c.evidence, time.Now().Add(deliveryPatience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, askEvery) {
		if withheld, err := v.shared.IsWithheld(ctx, id); err != nil || !withheld {
			return err
		}
		if time.Now().After(deadline) {
			return errUnconfirmed(id)
		}
		_, _ = v.shared.Seal(ctx) // if it fails, the sinks go on lacking the record
		if released, err := v.shared.Release(ctx, id, v.sinks.Confirmed()); err != nil || released {
			return err
		}
		v.sinks.Hurry()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// withheldShared returns what a front's lists show of a team's sandboxes that are not yet reported gone.
func (c *Control) withheldShared(ctx context.Context, team string) (shown []store.Sandbox, err error) {
	ids, err := c.evidence.shared.Withheld(ctx, team)
	for _, id := range ids {
		record, err := c.store.Sandbox(ctx, id)
		if err == nil {
			shown = append(shown, asUnended(record))
		} else if !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
	}
	return shown, err
}
