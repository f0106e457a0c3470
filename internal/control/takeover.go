package control

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const rolledBack = "its machine was lost without being saved, as in a power cut, so it has the state that it last resumed with"

func (c *Control) takeOver(ctx context.Context, inherited []store.Sandbox) error {
	wanted := node.Inheritance{Running: map[string]bool{}, Paused: map[string]bool{}, Snapshots: map[string]bool{}}
	snapshots, err := c.store.SnapshotsOfNode(ctx, c.nodeID)
	if err != nil {
		return err
	}
	for _, snapshot := range snapshots {
		wanted.Snapshots[snapshot.ID] = true
	}
	var entries []*entry
	var counted []store.Sandbox
	for _, record := range inherited {
		e := c.inherit(record)
		switch e.record.State {
		case store.Running:
			wanted.Running[record.ID] = true
		case store.Paused:
			wanted.Paused[record.ID] = true
		default:
			continue
		}
		entries, counted = append(entries, e), append(counted, e.record)
	}
	if err := c.store.Recount(ctx, c.nodeID, counted); err != nil {
		return err
	}
	recovered, err := c.node.Recover(wanted)
	if err != nil {
		return err
	}

	var resuming sync.WaitGroup
	slots := make(chan struct{}, runtime.NumCPU())
	for _, e := range entries {
		slots <- struct{}{}
		resuming.Go(func() {
			defer func() { <-slots }()
			e.turn.Lock()
			defer e.turn.Unlock()
			if c.reopen(e); wanted.Running[e.record.ID] {
				c.carryOn(e, recovered[e.record.ID])
			}
		})
	}
	resuming.Wait()
	return nil
}

// entryOf returns a stored sandbox under today's policy.
func (c *Control) entryOf(record store.Sandbox) *entry {
	record.Profile = c.policy().Current(record.Profile)
	if last := record.LastMoment(); record.State == store.Running && record.EndAt.After(last) {
		record.EndAt = last
	}
	record.Provenance.Credential = cmp.Or(record.Provenance.Credential, olderPrefix+record.Team)
	e := &entry{record: record}
	e.paused.Store(record.State == store.Paused)
	c.watchSandbox(e, false)
	e.marked.Store(&record.Marks)
	e.setImage("")
	c.watchEnd(e)
	return e
}

// inherit makes a sandbox live, and ends one that is not to go on.
func (c *Control) inherit(stored store.Sandbox) *entry {
	e := c.entryOf(stored)
	record := e.record
	c.live.Store(record.ID, e)
	if at, paused := c.node.WasPaused(record.ID); paused && record.State == store.Running {
		_ = c.notePaused(e, at, "") // the next start finds the same
		return e
	}
	switch {
	case record.State == store.Paused || record.Lifecycle.PauseAtDeadline:
	case !time.Now().Before(record.EndAt):
		c.ended(record.ID, node.End{Cause: node.OutOfTime, At: record.EndAt})
	case isOneShot(record):
		c.ended(record.ID, node.End{Cause: node.Shutdown, At: time.Now()}) // the watchdog has ended it
	}
	return e
}

// reopen asks today's policy for the network that the sandbox had.
func (c *Control) reopen(e *entry) {
	e.mu.Lock()
	defer e.mu.Unlock()
	c.armExpiry(e)
	var err error
	if e.asked, err = c.openAsked(e.record); err == nil {
		err = c.openTape(e, nil)
	}
	if err == nil && e.recorder != nil {
		err = e.recorder.Continue(e.asked.Scrub...)
	}
	if err == nil {
		_, err = c.resolveNetwork(e, e.asked.Network)
	}
	if err != nil {
		// Its state is worth more than its network, which its owner can ask for again.
		c.log.Warn("a sandbox resumes with no network", "sandbox", e.record.ID, "reason", err)
		e.asked.Network = policy.NetworkRequest{NoInternet: true, Inbound: policy.Inbound{Public: new(false), Loopback: new(false)}}
	}
}

// carryOn has a sandbox that was running run again. One that cannot is paused, if anything is left of it.
func (c *Control) carryOn(e *entry, left node.Recovered) {
	record, now := e.read(), time.Now()
	pausedAt, notice := now, ""
	if record.EndAt.Before(now) {
		pausedAt = record.EndAt
	}
	switch {
	case !left.Whole && !left.Earlier:
		c.log.Error("a sandbox was lost", "sandbox", record.ID)
		c.ended(record.ID, node.End{Cause: node.Lost, At: now})
		return
	case !left.Whole:
		notice = rolledBack
	case !now.Before(record.EndAt) && !record.Lifecycle.PauseAtDeadline:
		c.ended(record.ID, node.End{Cause: node.OutOfTime, At: record.EndAt})
		c.node.Discard(record.ID)
		return
	case !now.Before(record.EndAt):
	default:
		err := c.resumeInherited(e)
		if err == nil {
			c.watchUntil(record.ID, record.EndAt)
			return
		}
		c.note(eventOf(record, "sandbox.resume_failed", audit.Details{"error": outcomeOf(err)}))
		c.log.Error("a sandbox could not resume, and is paused", "sandbox", record.ID, "error", err)
		notice = "it was paused because it could not resume when the server started: " + outcomeOf(err)
	}
	c.note(eventOf(record, "sandbox.pause", audit.Details{"cause": "takeover", "notice": notice}))
	if err := c.notePaused(e, pausedAt, notice); err != nil {
		c.log.Error("could not record a pause", "sandbox", record.ID, "error", err)
	}
}

func (c *Control) resumeInherited(e *entry) error {
	ctx, record := context.Background(), e.read()
	if err := cmp.Or(c.checkNotHeld(record), c.policy().Permits(record.Profile)); err != nil {
		return err
	}
	if err := c.record(eventOf(record, "sandbox.resume", audit.Details{"epoch": c.epoch, "trace": string(record.Profile.Trace)})); err != nil {
		return err
	}
	e.mu.Lock()
	spec, err := c.specOf(ctx, e)
	e.mu.Unlock()
	if err != nil {
		return err
	}
	started, err := c.node.Resume(ctx, spec, node.Resumption{
		Takeover: true, Until: func(time.Time) time.Time { return record.EndAt }, Confirm: c.confirmation(e, func(*store.Sandbox, time.Time) {}),
	})
	if err != nil || started.Notice == "" {
		return err
	}
	c.log.Warn("a sandbox resumed from disk only", "sandbox", record.ID, "reason", started.Notice)
	c.note(eventOf(record, "sandbox.notice", audit.Details{"notice": started.Notice}))
	e.mu.Lock()
	defer e.mu.Unlock()
	e.record.Notice, e.record.Moving = started.Notice, false
	_ = c.records.SetState(ctx, e.record) // this run still shows the notice
	return nil
}
