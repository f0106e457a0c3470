package control

import (
	"context"
	"crypto/hmac"
	"errors"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

var errGone = fault.New(fault.Gone, "The sandbox was not found")

// Guest is the inside of one sandbox, for a caller who has its token. What it
// does is recorded under the principal that created the sandbox.
type Guest struct {
	control *Control
	record  store.Sandbox
}

// IsRunning is all that is told without a token.
func (c *Control) IsRunning(id string) error {
	if _, ok := c.live.Load(id); !ok {
		return errGone
	}
	return nil
}

// Enter opens a running sandbox with one of its tokens.
func (c *Control) Enter(ctx context.Context, id string, kind TokenKind, token string) (*Guest, error) {
	valid := hmac.Equal([]byte(token), []byte(c.token(kind, id)))
	found, live := c.live.Load(id)
	switch {
	case live && valid:
		return &Guest{c, found.(*entry).read()}, nil
	case live:
		return nil, fault.New(fault.Unauthenticated, "the sandbox's %s token is missing or wrong", kind)
	case !valid:
		return nil, errGone
	}
	record, err := c.store.Sandbox(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return nil, errGone
	}
	if err != nil {
		return nil, err
	}
	cause := node.Cause(record.Cause)
	return nil, &node.EndedError{Cause: cause, Reason: cause.Explain(record.Profile)}
}

// Explain says in a clause which of the sandbox's limits was reached.
func (g *Guest) Explain(limit wire.Limit) string { return node.ExplainLimit(limit, g.record.Profile) }

func (g *Guest) audit(action string, details audit.Details) error {
	return g.control.record(eventOf(g.record, action, details))
}

// do records an action and runs it.
func (g *Guest) do(ctx context.Context, action string, details audit.Details, call wire.Call) error {
	if err := g.audit(action, details); err != nil {
		return err
	}
	return g.control.node.Do(ctx, g.record.ID, call)
}

// noteEnd records how an action that was started has ended.
func (g *Guest) noteEnd(action string, details audit.Details, err error) {
	if err != nil {
		details["error"] = outcomeOf(err)
	}
	g.control.note(eventOf(g.record, action, details))
}
