package control

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
)

var (
	// ErrElsewhere is for a sandbox that is not this worker's.
	ErrElsewhere = errors.New("the sandbox is not this worker's")
	// ErrStays is for a sandbox that cannot be saved, or that serves a build or an MCP session of this worker's.
	ErrStays = errors.New("the sandbox cannot move")

	errMoved     = fault.New(fault.Unavailable, "the sandbox is moving to another worker: call again")
	errDrained   = fault.New(fault.Unavailable, "the worker is being replaced, and this call outlasted its drain: call again")
	errUnsettled = fault.New(fault.Unavailable, "the sandbox's record could not be written, since the database or every front was away: call again shortly")
	errCutByMove = node.PausedBecause("its worker is being replaced, and this call outlasted the drain; the sandbox goes on elsewhere, so call again")
)

// confirmation returns the last step of a resume on a worker: the row says that it runs here before anything
// that it does is seen. That fails if the row has passed to another, so no sandbox acts on two workers.
func (c *Control) confirmation(e *entry, change func(*store.Sandbox, time.Time)) func(time.Time) error {
	if !c.isWorker() {
		return nil
	}
	return func(at time.Time) error {
		record := e.read()
		change(&record, at)
		record.Moving = false
		err := c.records.SetState(context.Background(), record)
		if errors.Is(err, store.ErrNotFound) {
			return errMoved
		}
		return err
	}
}

// endedOrMoved is the answer for a sandbox that a worker has lost during a call. Only one that has ended may be said to be gone.
func (c *Control) endedOrMoved(ctx context.Context, id string) error {
	if record, err := c.records.Sandbox(ctx, id); err != nil || record.State != store.Ended {
		return errMoved
	}
	return errNoSandbox(id)
}

// Has reports whether a sandbox is live on this worker, and ready for calls.
func (c *Control) Has(id string) bool {
	found, live := c.live.Load(id)
	return live && !found.(*entry).arriving.Load()
}

// IsPaused reports whether a sandbox is on this worker, and paused.
func (c *Control) IsPaused(id string) bool {
	found, live := c.live.Load(id)
	return live && found.(*entry).paused.Load()
}

// Adopt takes on a sandbox whose row a front has given to this worker, and resumes one that is moving.
func (c *Control) Adopt(ctx context.Context, id string) error {
	if c.Has(id) {
		return nil
	}
	select {
	case result := <-c.worker.adoptions.DoChan(id, func() (any, error) { return nil, c.adopt(id) }):
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Control) adopt(id string) error {
	if !c.operating.start() {
		return ErrElsewhere
	}
	defer c.operating.done()
	if c.Has(id) {
		return nil
	}
	if _, unsettled := c.worker.unsettled.Load(id); unsettled {
		return errUnsettled
	}
	record, err := c.worker.Fronts.TakeOn(context.Background(), id)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return ErrElsewhere
	case err != nil:
		return err
	case record.State == store.Running && !record.Moving: // a start that was given up, whose row came late
		c.note(eventOf(record, "sandbox.end", audit.Details{"cause": node.Lost}))
		return cmp.Or(c.records.EndSandbox(context.Background(), id, c.epoch, time.Now(), string(node.Lost)), ErrElsewhere)
	case c.worker.isLeaving():
		return cmp.Or(c.releaseRow(record), ErrElsewhere)
	}
	tape, err := c.borrowFor(record, false)
	if isLasting(err) {
		record.Notice = "it has no network and records nothing, since its cassette cannot be opened: " + outcomeOf(err)
	} else if err != nil {
		return err
	}
	e := c.entryOf(record)
	e.adopted = true
	e.loan = tape
	e.arriving.Store(true)
	defer e.arriving.Store(false)
	e.turn.Lock()
	defer e.turn.Unlock()
	c.reopen(e) // before any call can find it, since its ports are public until then
	if c.live.Store(id, e); !record.Moving {
		return nil
	}
	if err = c.arrive(e); err == nil && e.read().State == store.Ended {
		return ErrElsewhere
	}
	return err
}

// arrive has a sandbox that was running run again. It needs the turn.
func (c *Control) arrive(e *entry) error {
	record := e.read()
	if !time.Now().Before(record.EndAt) {
		if !record.Lifecycle.PauseAtDeadline {
			c.ended(record.ID, node.End{Cause: node.OutOfTime, At: record.EndAt})
			return nil
		}
		c.note(eventOf(record, "sandbox.pause", audit.Details{"cause": node.OutOfTime}))
		return c.notePaused(e, record.EndAt, record.Notice)
	}
	err := c.resumeInherited(e)
	if err == nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.record.Moving = false
		c.watchUntil(record.ID, record.EndAt)
		return nil
	}
	if fault.Is(err, fault.Unavailable) || fault.Is(err, fault.Busy) {
		_ = c.giveUp(e) // it is tried again
		return err
	}
	c.log.Error("a sandbox could not resume after a move, and is paused", "sandbox", record.ID, "error", err)
	notice := "it was paused because it could not resume on another worker: " + outcomeOf(err)
	c.note(eventOf(record, "sandbox.pause", audit.Details{"cause": "move", "notice": notice}))
	return c.notePaused(e, time.Now(), notice)
}

// StopAdopting starts a worker's drain. Its door turns new work away, and what has got in may finish.
func (c *Control) StopAdopting(deadline time.Time) {
	c.note(audit.Event{Action: "server.drain", Details: audit.Details{"deadline": deadline.UTC()}})
	c.worker.drainEnds.Store(&deadline)
	c.cutBuildsAt(deadline)
}

// Holdings returns the IDs of a worker's sandboxes, and of those that have been paused for so long.
func (c *Control) Holdings(pausedFor time.Duration) (all, idle []string) {
	for id, found := range c.live.Range {
		all = append(all, id.(string))
		if e := found.(*entry); e.paused.Load() && time.Since(e.read().PausedAt) >= pausedFor {
			idle = append(idle, id.(string))
		}
	}
	return all, idle
}

// A Handover says which sandboxes HandOver lets go.
type Handover int

// The handovers, each of which includes those before it.
const (
	// IfPaused leaves alone one that runs.
	IfPaused Handover = iota
	// IfMovable saves one that runs, for another worker to resume.
	IfMovable
	// Regardless ends one that cannot move.
	Regardless
)

// HandOver gives up a sandbox, or returns ErrStays. After another failure it goes on here as it was.
func (c *Control) HandOver(ctx context.Context, id string, which Handover) error {
	c.awaitStop(ctx, id, false) // an alert's pause or kill must not be left behind
	found, live := c.live.Load(id)
	if !live {
		return nil
	}
	e := found.(*entry)
	e.turn.Lock()
	defer e.turn.Unlock()
	record := e.read() // which waits until it has started
	if now, _ := c.live.Load(id); now != found || record.State == store.Ended {
		return nil
	}
	if c.owesWrites(id) {
		return ErrStays
	}
	if record.State == store.Running {
		switch movable := c.isMovable(e, record); {
		case which == Regardless && !movable:
			_ = c.node.End(id, node.Shutdown) // it may have ended by itself
			return nil
		case which == IfPaused || !movable:
			return ErrStays
		case which == IfMovable && len(c.waitingIn(record.Team, id)) > 0: // a move would withdraw what a person is being asked
			return ErrStays
		}
		if err := c.saveForMove(e); err != nil {
			return err
		}
	}
	if c.isStopping(id) { // an alert came meanwhile, and its action waits for the turn
		if e.read().Moving {
			_ = c.notePaused(e, time.Now(), e.read().Notice) // a failure is tried again
			c.note(eventOf(record, "sandbox.pause", audit.Details{"cause": node.ByAlert(string(c.heldBy(record)))}))
		}
		return ErrStays
	}
	return c.giveUp(e)
}

// isStopping reports whether an alert has yet to pause or kill a sandbox.
func (c *Control) isStopping(id string) bool {
	w := c.watchOf(id)
	if w == nil {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case <-w.stopped:
		return false
	default:
		return w.stopped != nil
	}
}

func (c *Control) isMovable(e *entry, record store.Sandbox) bool {
	w := c.watchOf(record.ID)
	return !isOneShot(record) && !e.ownEgress && (w == nil || !w.isBuild) && c.node.Abilities(record.Profile.Tier).SavesFiles
}

// saveForMove leaves the sandbox running in its record, so that it keeps its deadline and its share of the quotas. It needs the turn.
func (c *Control) saveForMove(e *entry) error {
	e.pausing.Store(true)
	defer e.pausing.Store(false)
	record := e.read()
	// Recorded first, so that no guest is frozen for a save that cannot be committed.
	if err := c.record(eventOf(record, "sandbox.move", nil)); err != nil {
		return err
	}
	if err := e.loan.save(); err != nil {
		return err
	}
	err := c.node.PauseWith(context.Background(), record.ID, false, errCutByMove)
	if fault.Is(err, fault.Conflict) {
		record.Notice = "only its files were moved to another worker, so its processes and variables are gone: " + outcomeOf(err)
		err = c.node.PauseWith(context.Background(), record.ID, true, errCutByMove)
	}
	if err != nil {
		c.note(eventOf(record, "sandbox.pause_failed", audit.Details{"error": outcomeOf(err)}))
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.record.Moving, e.record.Notice = true, record.Notice
	return nil
}

// giveUp drops a sandbox that is all in storage. It needs the turn.
func (c *Control) giveUp(e *entry) error {
	id := e.record.ID
	if err := c.keepScrub(context.Background(), e); err != nil {
		c.log.Error("could not store what a cassette leaves out", "error", err)
	}
	e.left.Store(true)
	e.mu.Lock()
	record := e.record
	e.record.Lifecycle.Retention = 0 // which stops the timer for good
	c.armExpiry(e)
	c.closeTape(e)
	c.withdrawApprovals(e)
	if e.asked.MCP.Servers != nil {
		c.endMCPOf(id)
	}
	e.mu.Unlock()
	if w := c.watchOf(id); w != nil {
		c.dropWatch(w)
	}
	c.node.Discard(id)
	c.evidence.deliveries.Delete(id)
	c.retireTokens(e.tokenHolders()...)
	// Adopt could else read the row as this worker's once the entry has gone.
	c.worker.unsettled.Store(id, new(write(func(context.Context) error { return errInTurn })))
	c.live.Delete(id)
	e.stay.end()
	return c.releaseRow(record)
}

// releaseRow keeps Adopt from the row until it is known to be released.
func (c *Control) releaseRow(record store.Sandbox) error {
	release := func(ctx context.Context) error { return c.worker.Fronts.Release(ctx, record) }
	err := release(context.Background())
	if fault.Is(err, fault.Unavailable) {
		c.settleLater(record.ID, err, release)
		return err
	}
	if c.worker.unsettled.Delete(record.ID); errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}
