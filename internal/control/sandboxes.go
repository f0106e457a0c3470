package control

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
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

func (c *Control) describe(record store.Sandbox) Sandbox {
	return Sandbox{Sandbox: record, AccessToken: c.token(AccessToken, record.ID), TrafficToken: c.token(TrafficToken, record.ID)}
}

// TokenKind is one of a sandbox's two tokens.
type TokenKind string

// E2B's clients send the access token to the daemon, and on some interpreter
// routes only the traffic token.
const (
	AccessToken  TokenKind = "access"
	TrafficToken TokenKind = "traffic"
)

func (c *Control) token(kind TokenKind, id string) string {
	mac := hmac.New(sha256.New, c.tokenKey)
	mac.Write([]byte(string(kind) + ":" + id))
	return hex.EncodeToString(mac.Sum(nil))
}

func errNoSandbox(id string) error {
	return fault.New(fault.NotFound, "sandbox %.64q was not found", id)
}

// Lookup returns a sandbox of the caller's team, which may have ended.
func (c *Control) Lookup(ctx context.Context, by Principal, id string) (Sandbox, error) {
	if err := c.require(by, Agent, "using a sandbox"); err != nil {
		return Sandbox{}, err
	}
	record, err := c.store.Sandbox(ctx, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && record.Team != by.Team {
		return Sandbox{}, errNoSandbox(id)
	}
	return c.describe(record), err
}

// Get returns a running sandbox of the caller's team.
func (c *Control) Get(ctx context.Context, by Principal, id string) (Sandbox, error) {
	sandbox, err := c.Lookup(ctx, by, id)
	if err == nil && sandbox.State == store.Ended {
		err = fault.New(fault.NotFound, "sandbox %q was not found: %s", id, node.Cause(sandbox.Cause).Explain(sandbox.Profile))
	}
	if err == nil && sandbox.Profile.ByOperator && by.Role != Admin {
		return Sandbox{}, fault.New(fault.Forbidden, "sandbox %q has an operator's grants, so only an admin key can use it", id)
	}
	if e, ok := c.live.Load(id); ok && err == nil && sandbox.Network != "" {
		e := e.(*entry)
		e.mu.Lock()
		defer e.mu.Unlock()
		sandbox.Asked = e.asked.Network
	}
	return sandbox, err
}

func (c *Control) liveEntry(ctx context.Context, by Principal, id string) (*entry, error) {
	if _, err := c.Get(ctx, by, id); err != nil {
		return nil, err
	}
	if e, ok := c.live.Load(id); ok {
		return e.(*entry), nil
	}
	return nil, errNoSandbox(id)
}

// List returns the running sandboxes of the caller's team, oldest first.
func (c *Control) List(ctx context.Context, by Principal) ([]store.Sandbox, error) {
	if err := c.require(by, Agent, "listing sandboxes"); err != nil {
		return nil, err
	}
	return c.store.RunningSandboxes(ctx, by.Team)
}

// Usage measures a running sandbox from outside.
func (c *Control) Usage(ctx context.Context, by Principal, id string) (node.Usage, error) {
	if _, err := c.Get(ctx, by, id); err != nil {
		return node.Usage{}, err
	}
	usage, err := c.node.Usage(id)
	return usage, goneAsNotFound(err, id)
}

// Kill ends a sandbox, and returns when nothing of it is left.
func (c *Control) Kill(ctx context.Context, by Principal, id string) error {
	if _, err := c.Get(ctx, by, id); err != nil {
		return err
	}
	event := by.event("sandbox.kill", nil)
	event.Sandbox = id
	c.note(event) // stopping code is always safe
	return goneAsNotFound(c.node.Kill(id), id)
}

func goneAsNotFound(err error, id string) error {
	if fault.Is(err, fault.Gone) || errors.Is(err, store.ErrNotFound) {
		return errNoSandbox(id)
	}
	return err
}

// SetTimeout has a sandbox end that long from now, or with its lifetime.
func (c *Control) SetTimeout(ctx context.Context, by Principal, id string, timeout time.Duration) error {
	_, err := c.moveDeadline(ctx, by, id, timeout, "sandbox.timeout", false)
	return err
}

// Connect returns a running sandbox, and sees that it lasts for the timeout,
// within its lifetime.
func (c *Control) Connect(ctx context.Context, by Principal, id string, timeout time.Duration) (Sandbox, error) {
	return c.moveDeadline(ctx, by, id, timeout, "sandbox.connect", true)
}

func (c *Control) moveDeadline(ctx context.Context, by Principal, id string, timeout time.Duration, action string, onlyLater bool) (Sandbox, error) {
	e, err := c.liveEntry(ctx, by, id)
	if err != nil {
		return Sandbox{}, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.record.Profile.CheckTimeout(timeout); err != nil {
		return Sandbox{}, err
	}

	deadline := time.Now().Add(timeout)
	if last := e.record.StartedAt.Add(e.record.Profile.Limits.Lifetime); deadline.After(last) {
		deadline = last
	}
	if onlyLater && deadline.Before(e.record.EndAt) {
		deadline = e.record.EndAt
	}
	event := by.event(action, audit.Details{"deadline": deadline.UTC()})
	event.Sandbox = id
	if err := c.record(event); err != nil {
		return Sandbox{}, err
	}
	if !deadline.Equal(e.record.EndAt) {
		if err := c.node.SetDeadline(id, deadline); err != nil {
			return Sandbox{}, goneAsNotFound(err, id)
		}
		e.record.EndAt = deadline
		err = c.store.SetDeadline(context.WithoutCancel(ctx), id, c.epoch, deadline)
	}
	return c.describe(e.record), err
}

// ended is the node's report.
func (c *Control) ended(id string, end node.End) {
	found, ok := c.live.Load(id)
	if !ok {
		return
	}
	defer c.live.Delete(id)
	e := found.(*entry)
	e.mu.Lock()
	defer e.mu.Unlock()

	c.closeTape(e)
	ctx := context.Background()
	c.note(eventOf(e.record, "sandbox.end", audit.Details{"cause": end.Cause}))
	if err := c.store.EndSandbox(ctx, id, c.epoch, end.At, string(end.Cause)); err != nil {
		c.log.Error("could not record the end of a sandbox", "sandbox", id, "error", err)
	}
	if c.endings.Add(1)%forgetEvery == 0 {
		if err := c.store.ForgetSandboxes(ctx, end.At.Add(-remembered)); err != nil {
			c.log.Warn("could not remove old records", "error", err)
		}
	}
}
