package control

import (
	"cmp"
	"context"
	"errors"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const heldWords = "the alert %s has paused it, and it stays so until a person runs \"caisson alerts release %s\""

// stopSoon shuts out new calls at once, and pauses or kills in the background.
func (c *Control) stopSoon(w *watch, kind alert.Kind, action alert.Action) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended || w.stop == action || w.stop == alert.Kill {
		return
	}
	stopped := make(chan struct{})
	w.stop, w.stopKind, w.stopped = action, kind, stopped
	started := c.alerts.stops.start(func() {
		defer close(stopped)
		c.stop(w, kind, action)
	})
	if !started {
		// The node is putting it on disk, and the next start must not wake it.
		c.alerts.learning.start(func() { _ = c.keepHold(w.entry, kind) })
		close(stopped)
	}
}

func (c *Control) stop(w *watch, kind alert.Kind, action alert.Action) {
	if action == alert.Pause {
		err := c.pauseForAlert(w.entry, kind)
		if err == nil || w.entry.read().State == store.Ended {
			return
		}
		c.note(w.event("alert.pause_failed", audit.Details{"kind": string(kind), "error": outcomeOf(err), "action": string(alert.Kill)}))
	}
	if err := c.killForAlert(w.entry, kind); err != nil {
		c.log.Error("could not kill a sandbox after an alert", "sandbox", w.sandbox, "error", errors.Join(err, c.keepHold(w.entry, kind)))
	}
}

// keepHold stores a hold, or with no kind the end of one.
func (c *Control) keepHold(e *entry, kind alert.Kind) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	next := e.record
	next.Lifecycle.HeldBy = string(kind)
	err := c.records.SetState(context.Background(), next)
	if err == nil || kind != "" {
		e.record.Lifecycle = next.Lifecycle
	}
	return err
}

func (c *Control) pauseForAlert(e *entry, kind alert.Kind) error {
	e.turn.Lock()
	defer e.turn.Unlock()
	// Stored first, so that no restart finds it paused and free to resume.
	if err := cmp.Or(c.keepHold(e, kind), c.records.Sync(context.Background())); err != nil {
		return err
	}
	record := e.read()
	if record.State != store.Running {
		return nil
	}
	c.note(eventOf(record, "sandbox.pause", audit.Details{"memory": true, "cause": node.ByAlert(string(kind))}))
	err := c.pause(e, false)
	if fault.Is(err, fault.Conflict) {
		err = c.pause(e, true) // its files are still worth looking at
	}
	return err
}

func (c *Control) killForAlert(e *entry, kind alert.Kind) error {
	cause := node.ByAlert(string(kind))
	id := e.read().ID // which also waits until it has started
	// First without the turn, which a long pause or fork may hold.
	if err := c.node.End(id, cause); !fault.Is(err, fault.Gone) {
		return err
	}
	e.turn.Lock()
	defer e.turn.Unlock()
	switch _, live := c.live.Load(id); {
	case !live:
		return nil
	case e.read().State == store.Paused:
		return c.endPaused(e, cause)
	}
	return c.node.End(id, cause)
}

// whyPaused is what the calls into a sandbox get once it is paused.
func (c *Control) whyPaused(record store.Sandbox) error {
	if kind := c.heldBy(record); kind != "" {
		return node.PausedBecause(heldWords, kind, record.ID)
	}
	return node.ErrPaused
}

// checkNotHeld refuses to resume or to copy a sandbox that an alert has stopped.
func (c *Control) checkNotHeld(record store.Sandbox) error {
	if kind := c.heldBy(record); kind != "" {
		return fault.New(fault.Forbidden, "the sandbox cannot be resumed or copied: "+heldWords, kind, record.ID)
	}
	return nil
}

// checkStillNotHeld follows a capture. An alert raised meanwhile waits for the turn, and its cause may be in the copy.
func (c *Control) checkStillNotHeld(record store.Sandbox) error {
	c.node.FlushTrace(record.ID)
	if kind := c.heldBy(record); kind != "" {
		return fault.New(fault.Forbidden, "the alert %s has stopped the sandbox while it was being copied, so no copy is kept", kind)
	}
	return nil
}

// awaitStop waits for what an alert is doing to a sandbox, or only for a kill. It reports whether one has done anything.
func (c *Control) awaitStop(ctx context.Context, id string, onlyKill bool) bool {
	w := c.watchOf(id)
	if w == nil {
		return false
	}
	w.mu.Lock()
	stop, stopped := w.stop, w.stopped
	w.mu.Unlock()
	if stop == "" || onlyKill && stop != alert.Kill {
		return false
	}
	select {
	case <-stopped:
	case <-ctx.Done():
	}
	return true
}

// checkNotStopped lets no call in between an alert and its action.
func (c *Control) checkNotStopped(ctx context.Context, e *entry) error {
	stopped := c.awaitStop(ctx, e.record.ID, false)
	switch record := e.read(); {
	case stopped && record.State == store.Ended:
		return &node.EndedError{Cause: node.Cause(record.Cause), Reason: node.Cause(record.Cause).Explain(record.Profile)}
	case c.heldBy(record) != "":
		return c.whyPaused(record)
	}
	return nil
}

// Release lets a sandbox that an alert has paused be resumed again.
func (c *Control) Release(ctx context.Context, by Principal, id string) error {
	if err := c.require(by, Approver, "releasing a sandbox that an alert has paused"); err != nil {
		return err
	}
	w := c.watchOf(id)
	if w == nil || w.team != by.Team {
		return errNoSandbox(id)
	}
	if by.Name == w.principal && by.Role != Admin {
		c.note(by.eventOn(id, "access.denied", audit.Details{"wanted": "releasing its own sandbox"}))
		return fault.New(fault.Forbidden, "%q made this sandbox, and only an admin releases its own; use another key", by.Name)
	}
	c.awaitStop(ctx, id, false)
	e := w.entry
	e.turn.Lock()
	defer e.turn.Unlock()
	record := e.read()
	if record.State == store.Ended {
		return errNoSandbox(id)
	}
	if record.Lifecycle.HeldBy == "" {
		return fault.New(fault.Conflict, "no alert has paused sandbox %q", id)
	}
	if err := c.record(by.eventOn(id, "alert.release", audit.Details{"kind": record.Lifecycle.HeldBy})); err != nil {
		return err
	}
	if err := c.keepHold(e, ""); err != nil {
		return goneAsNotFound(err, id)
	}
	c.forgetRepeats(w) // so that the same again is news
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stop == alert.Pause {
		w.stop, w.stopKind = "", ""
	}
	return nil
}
