package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/telemetry"
)

const (
	// remembered is how long an ended sandbox can be asked about.
	remembered = 24 * time.Hour
	// forgetEvery is how many sandboxes end between removals of old records.
	forgetEvery = 256
)

// Sandbox is a record, with the tokens that open the sandbox.
type Sandbox struct {
	store.Sandbox
	AccessToken, TrafficToken string
	// Asked is what its creator asked of the network. Only Get sets it.
	Asked policy.NetworkRequest
}

func errNoSandbox(id string) error {
	return fault.New(fault.NotFound, "sandbox %.64q was not found", id)
}

// Lookup returns a sandbox of the caller's team, which may have ended, without tokens.
func (c *Control) Lookup(ctx context.Context, by Principal, id string) (Sandbox, error) {
	if err := c.require(by, Agent, "using a sandbox"); err != nil {
		return Sandbox{}, err
	}
	record, err := c.recordOf(ctx, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && record.Team != by.Team {
		return Sandbox{}, errNoSandbox(id)
	}
	if telemetry.NoteSandbox(ctx, record.ID); err == nil && record.State == store.Ended {
		if err := c.confirmGone(ctx, id); err != nil {
			return Sandbox{}, err
		}
	}
	return Sandbox{Sandbox: record}, err
}

// recordOf spares a worker a call to a front, since no other writes the rows of its sandboxes.
func (c *Control) recordOf(ctx context.Context, id string) (store.Sandbox, error) {
	if found, live := c.live.Load(id); live && c.isWorker() {
		record := found.(*entry).read()
		record.Marks = found.(*entry).marks()
		return record, nil
	}
	return c.records.Sandbox(ctx, id)
}

// Get returns a running or paused sandbox that the caller may use, with tokens that last as long as the caller's key.
func (c *Control) Get(ctx context.Context, by Principal, id string) (Sandbox, error) {
	found, err := c.usable(ctx, by, id)
	if err != nil {
		return found, err
	}
	sandbox := c.describe(ctx, by, found.Sandbox)
	sandbox.Asked = found.Asked
	return sandbox, nil
}

// usable is Get without the tokens.
func (c *Control) usable(ctx context.Context, by Principal, id string) (Sandbox, error) {
	sandbox, err := c.unended(ctx, by, id)
	if err == nil {
		err = by.checkUse(id, sandbox.Profile)
	}
	if err != nil {
		return Sandbox{}, err
	}
	return sandbox, nil
}

// checkUse keeps a caller out of a sandbox that has more than the caller could ask for.
func (p Principal) checkUse(id string, profile policy.Profile) error {
	if profile.ByOperator && !p.IsOperator() {
		return fault.New(fault.Forbidden, "sandbox %q has an operator's grants, so only an admin key of team %s can use it", id, DefaultTeam)
	}
	return p.checkProfile(profile.Name)
}

func (c *Control) unended(ctx context.Context, by Principal, id string) (Sandbox, error) {
	sandbox, err := c.Lookup(ctx, by, id)
	if e, ok := c.live.Load(id); ok && err == nil && sandbox.State != store.Ended {
		e := e.(*entry)
		e.mu.Lock()
		sandbox.Sandbox, sandbox.Asked = e.record, e.asked.Network
		e.mu.Unlock()
		sandbox.Marks = e.marks()
		if sandbox.State == store.Ended {
			err = c.confirmGone(ctx, id)
		}
	}
	if err == nil && sandbox.State == store.Ended {
		err = fault.New(fault.NotFound, "sandbox %q was not found: %s", id, node.Cause(sandbox.Cause).Explain(sandbox.Profile))
	}
	return sandbox, err
}

func (c *Control) liveEntry(ctx context.Context, by Principal, id string) (*entry, error) {
	if _, err := c.usable(ctx, by, id); err != nil {
		return nil, err
	}
	if e, ok := c.live.Load(id); ok {
		return e.(*entry), nil
	}
	return nil, cmp.Or(c.confirmGone(ctx, id), errNoSandbox(id))
}

// List returns the running and paused sandboxes of the caller's team, oldest first.
func (c *Control) List(ctx context.Context, by Principal) ([]store.Sandbox, error) {
	if err := c.require(by, Agent, "listing sandboxes"); err != nil {
		return nil, err
	}
	live, err := c.store.LiveSandboxes(ctx, by.Team)
	if err != nil {
		return nil, err
	}
	return c.withUnconfirmed(ctx, by.Team, live)
}

// ListFirst is List for the first few that a listing has and the caller wants. They come oldest
// first, with any that are not yet reported gone, wanted or not.
func (c *Control) ListFirst(ctx context.Context, by Principal, listing store.Listing, most int, wanted func(store.Sandbox) bool) (found []store.Sandbox, _ error) {
	if err := c.require(by, Agent, "listing sandboxes"); err != nil {
		return nil, err
	}
	listing.Team = by.Team
	for record, err := range c.store.ListSandboxes(ctx, listing, most) {
		if err != nil {
			return nil, err
		}
		if wanted(record) {
			if found = append(found, record); len(found) == most {
				break
			}
		}
	}
	if listing.NewestFirst {
		slices.Reverse(found)
	}
	return c.withUnconfirmed(ctx, by.Team, found)
}

// Usage measures a sandbox from outside. One that is paused or hibernates uses nothing.
func (c *Control) Usage(ctx context.Context, by Principal, id string) (node.Usage, error) {
	if sandbox, err := c.usable(ctx, by, id); err != nil || sandbox.State == store.Paused {
		return node.Usage{}, err
	}
	usage, err := c.node.Usage(id)
	return usage, goneAsNotFound(err, id)
}

// Kill ends a sandbox, and returns when nothing of it is left.
func (c *Control) Kill(ctx context.Context, by Principal, id string) error {
	c.awaitStop(ctx, id, true) // so that the record has the first cause
	sandbox, err := c.unended(ctx, by, id)
	if err == nil && by.Role != Admin { // who can end all that counts against the team
		err = by.checkUse(id, sandbox.Profile)
	}
	if err != nil {
		return err
	}
	c.note(by.eventOn(id, "sandbox.kill", nil)) // stopping code is always safe
	err = c.kill(ctx, id)
	if err == nil || fault.Is(err, fault.NotFound) {
		return cmp.Or(c.confirmGone(ctx, id), err)
	}
	return err
}

func (c *Control) kill(ctx context.Context, id string) error {
	// First without the turn, which a long pause or fork may hold.
	if err := c.node.Kill(id); !fault.Is(err, fault.Gone) {
		return err
	}
	found, live := c.live.Load(id)
	if !live { // it has ended, and a full disk may have kept that from its record
		if c.isWorker() {
			return c.endedOrMoved(ctx, id)
		}
		return goneAsNotFound(c.records.EndSandbox(ctx, id, c.epoch, time.Now(), string(node.Killed)), id)
	}
	return c.inTurn(ctx, found.(*entry), func(e *entry, record store.Sandbox) error {
		if record.State == store.Paused {
			return c.endPaused(e, node.Killed)
		}
		return c.node.Kill(id)
	})
}

// IsHibernating reports whether a sandbox is on disk until its next call.
func (c *Control) IsHibernating(id string) bool { return c.node != nil && c.node.IsHibernating(id) }

func goneAsNotFound(err error, id string) error {
	if fault.Is(err, fault.Gone) || errors.Is(err, store.ErrNotFound) {
		return errNoSandbox(id)
	}
	return err
}

// SetTimeout has a running sandbox reach its deadline that long from now, or
// with its lifetime. With onlyLater, a deadline that is further off stays.
func (c *Control) SetTimeout(ctx context.Context, by Principal, id string, timeout time.Duration, onlyLater bool) error {
	return c.withTurn(ctx, by, id, func(e *entry, record store.Sandbox) error {
		if record.State == store.Paused {
			return fault.New(fault.NotFound, "sandbox %q was not found running: it is paused and has no deadline; connect to it with a timeout", id)
		}
		return c.moveDeadline(ctx, by, e, timeout, "sandbox.timeout", onlyLater)
	})
}

// moveDeadline needs the turn.
func (c *Control) moveDeadline(ctx context.Context, by Principal, e *entry, timeout time.Duration, action string, onlyLater bool) error {
	record := e.read()
	if err := record.Profile.CheckTimeout(timeout); err != nil {
		return err
	}
	deadline := time.Now().Add(timeout)
	if last := record.LastMoment(); deadline.After(last) {
		deadline = last
	}
	if onlyLater && deadline.Before(record.EndAt) {
		deadline = record.EndAt
	}
	if err := c.record(by.eventOn(record.ID, action, audit.Details{"deadline": deadline.UTC()})); err != nil || deadline.Equal(record.EndAt) {
		return err
	}
	if err := c.node.SetDeadline(record.ID, deadline); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.record.EndAt = deadline
	c.watchUntil(record.ID, deadline)
	return c.records.SetDeadline(context.WithoutCancel(ctx), record.ID, c.epoch, deadline)
}

// ended is the node's report.
func (c *Control) ended(id string, end node.End) {
	found, ok := c.live.Load(id)
	if !ok {
		return
	}
	e := found.(*entry)
	e.mu.Lock()
	defer e.mu.Unlock()
	c.note(eventOf(e.record, "sandbox.end", audit.Details{"cause": end.Cause}))
	if err := c.records.EndSandbox(context.Background(), id, c.epoch, end.At, string(end.Cause)); err != nil {
		c.log.Error("could not record the end of a sandbox", "sandbox", id, "error", err)
		c.settleLater(id, err, func(ctx context.Context) error {
			return c.records.EndSandbox(ctx, id, c.epoch, end.At, string(end.Cause))
		})
	}
	c.forget(e, end.Cause)
}

// forget drops the entry of a sandbox whose end the store has been told of. It needs the entry's lock.
func (c *Control) forget(e *entry, cause node.Cause) {
	defer c.live.Delete(e.record.ID)
	e.stay.end()
	e.record.State, e.record.Cause = store.Ended, string(cause)
	c.armExpiry(e)
	c.closeTape(e)
	c.retireTokens(e.tokenHolders()...)
	c.withdrawApprovals(e)
	c.sendEnd(e.record)
	if e.asked.MCP.Servers != nil {
		c.endMCPOf(e.record.ID)
	}
	if c.endings.Add(1)%forgetEvery == 0 && !c.isWorker() {
		if err := c.store.ForgetSandboxes(context.Background(), time.Now().Add(-remembered)); err != nil {
			c.log.Warn("could not remove old records", "error", err)
		}
	}
}
