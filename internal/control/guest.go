package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/cassette"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/telemetry"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

var errGone = fault.New(fault.Gone, "The sandbox was not found")

// Guest is the inside of one sandbox, for a caller who has its token. What it
// does is recorded under the principal that created the sandbox.
type Guest struct {
	control *Control
	entry   *entry
	record  store.Sandbox
	entered time.Time
	// credential is the one whose token opened it, and until ends with that.
	credential string
	until      context.Context
}

// IsRunning is all that is told without a token.
func (c *Control) IsRunning(id string) error {
	found, ok := c.live.Load(id)
	if !ok {
		return c.unlessUnconfirmed(context.Background(), id, errGone)
	}
	if e := found.(*entry); e.pausing.Load() || e.read().State == store.Paused {
		return node.ErrPaused
	}
	return nil
}

// Enter opens a running sandbox with one of its tokens.
func (c *Control) Enter(ctx context.Context, id string, kind TokenKind, token string) (*Guest, error) {
	shown := func(h holder) bool { return h.has(kind, token) }
	if found, live := c.live.Load(id); live {
		h, valid := found.(*entry).findHolder(shown)
		if !valid {
			return nil, fault.New(fault.Unauthenticated, "the sandbox's %s token is missing or wrong", kind)
		}
		return c.enterAs(ctx, found.(*entry), h)
	}
	record, err := c.records.Sandbox(ctx, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && !slices.ContainsFunc(c.holdersOf(record), shown) {
		return nil, c.unlessUnconfirmed(ctx, id, errGone)
	}
	if err = cmp.Or(err, c.confirmGone(ctx, id)); err != nil {
		return nil, err
	}
	cause := node.Cause(record.Cause)
	return nil, &node.EndedError{Cause: cause, Reason: cause.Explain(record.Profile)}
}

// enter opens a sandbox for a caller who has been let in. It resumes one that wakes on traffic.
func (c *Control) enter(ctx context.Context, e *entry) (_ *Guest, err error) {
	telemetry.NoteSandbox(ctx, e.record.ID)
	if err := c.checkNotStopped(ctx, e); err != nil {
		return nil, err
	}
	record := e.read()
	if e.pausing.Load() || record.State == store.Paused {
		if record, err = c.wakeOnTraffic(ctx, e); err != nil {
			return nil, err
		}
	}
	return &Guest{c, e, record, time.Now(), "", context.Background()}, nil
}

// Until returns a context that ends with the key whose token opened it. A door ends the call then.
func (g *Guest) Until() context.Context { return g.until }

// Stay returns a context that ends a while after the sandbox has. A door then cuts off a client that still does not read.
func (g *Guest) Stay() context.Context { return g.entry.stay.context() }

// Explain says in a clause which of the sandbox's limits was reached.
func (g *Guest) Explain(limit wire.Limit) string { return node.ExplainLimit(limit, g.record.Profile) }

// Denials returns the sandbox's latest refusals of egress since it was entered.
// The gateway cannot tell which process caused each.
func (g *Guest) Denials() []policy.Denial { return g.entry.denialsSince(g.entered) }

// MissingCalls names the system calls that the sandbox's kernel has been found to lack since it was entered.
func (g *Guest) MissingCalls() []string { return g.control.node.MissingCalls(g.record.ID, g.entered) }

func (g *Guest) audit(action string, details audit.Details) error {
	return g.control.record(eventOf(g.record, action, details))
}

// do records an action and runs it.
func (g *Guest) do(ctx context.Context, action string, details audit.Details, call wire.Call) (err error) {
	if err := g.audit(action, details); err != nil {
		return err
	}
	defer func() { err = g.control.unlessUnconfirmed(ctx, g.record.ID, g.guardedError(ctx, err)) }()
	if !changesSandbox(call.Request) {
		return g.control.node.Do(ctx, g.record.ID, call)
	}
	transcript, err := g.entry.recorder.Step(call.Request)
	if err != nil {
		return err
	}
	err = g.control.node.Do(ctx, g.record.ID, call)
	var result cassette.Result
	if created, ok := call.Reply.(*wire.Context); ok {
		result.Context = created.ID
	}
	transcript.End(resultOf(ctx, result, err))
	return err
}

// changesSandbox says which calls a replay must make again. An upload is
// recorded apart, with its content.
func changesSandbox(r wire.Request) bool {
	return r.Input != nil || r.Signal != nil || r.MakeDir != nil || r.Move != nil || r.Remove != nil ||
		r.CreateContext != nil || r.RestartContext != nil || r.RemoveContext != nil
}

// noteEnd records how an action that was started has ended, which is the guest's word. It returns the error for the caller.
func (g *Guest) noteEnd(ctx context.Context, action string, details audit.Details, err error) error {
	if err != nil {
		details["error"] = outcomeOf(err)
	}
	event := eventOf(g.record, action, details)
	event.Source = audit.Guest
	g.control.note(event)
	return g.control.unlessUnconfirmed(ctx, g.record.ID, err)
}
