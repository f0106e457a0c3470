package control

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// shortestWake is the least that traffic resumes a sandbox for.
	shortestWake = 5 * time.Minute
	wakeRetry    = 2 * time.Second
)

var errOneShot = fault.New(fault.Invalid, "the sandbox of a caisson run ends with it, and cannot be paused, forked or snapshotted")

func (p Principal) eventOn(id, action string, details audit.Details) audit.Event {
	event := p.event(action, details)
	event.Sandbox = id
	return event
}

// withTurn runs an operation on a sandbox of the caller's, which no other changes meanwhile. It may still end.
func (c *Control) withTurn(ctx context.Context, by Principal, id string, operation func(*entry, store.Sandbox) error) error {
	e, err := c.liveEntry(ctx, by, id)
	if err != nil {
		return err
	}
	return c.inTurn(ctx, e, operation)
}

func (c *Control) inTurn(ctx context.Context, e *entry, operation func(*entry, store.Sandbox) error) (err error) {
	e.turn.Lock()
	defer e.turn.Unlock()
	record, id := e.read(), e.record.ID
	if e.left.Load() {
		return errMoved
	}
	if record.State == store.Ended {
		return cmp.Or(c.confirmGone(ctx, id), errNoSandbox(id))
	}
	if err = operation(e, record); fault.Is(err, fault.Damaged) && e.read().State == store.Ended {
		return errNoSandbox(id) // its snapshot went with it
	}
	return goneAsNotFound(c.unlessUnconfirmed(ctx, id, err), id)
}

// Pause puts a sandbox on disk, where it has no deadline. After a failure it runs on.
func (c *Control) Pause(ctx context.Context, by Principal, id string, filesOnly bool) error {
	return c.withTurn(ctx, by, id, func(e *entry, record store.Sandbox) error {
		if record.State == store.Paused {
			// Clients take the conflict for success, so a pause whose record failed is recorded first.
			return cmp.Or(c.records.SetState(ctx, record), c.records.Sync(ctx), e.loan.save(), fault.New(fault.Conflict, "sandbox %q is already paused", id))
		}
		if isOneShot(record) {
			return errOneShot
		}
		c.note(by.eventOn(id, "sandbox.pause", audit.Details{"memory": !filesOnly})) // stopping code is always safe
		end := spanOf(ctx, "sandbox.pause", record)
		err := c.pause(e, filesOnly)
		end(err)
		if fault.Is(err, fault.Conflict) {
			return fault.New(fault.Invalid, "%v", err) // E2B's clients take a conflict for a sandbox that is paused
		}
		return err
	})
}

// expired is the node's report of a deadline at which a sandbox is to be paused.
func (c *Control) expired(id string) error {
	found, ok := c.live.Load(id)
	if !ok {
		return nil
	}
	e := found.(*entry)
	e.turn.Lock()
	defer e.turn.Unlock()
	record := e.read()
	if record.State != store.Running || time.Now().Before(record.EndAt) || e.left.Load() {
		return nil
	}
	c.note(eventOf(record, "sandbox.pause", audit.Details{"memory": !record.Lifecycle.FilesOnly, "cause": node.OutOfTime}))
	return c.pause(e, record.Lifecycle.FilesOnly)
}

func (c *Control) hibernated(id string, asleep bool) {
	if found, ok := c.live.Load(id); ok {
		action := "sandbox.wake"
		if asleep {
			action = "sandbox.hibernate"
		}
		record := &found.(*entry).record // its lock may be held by one who waits for this sandbox
		c.note(audit.Event{Action: action, Team: record.Team, Principal: record.Principal, Sandbox: id})
	}
}

// pause needs the turn. It takes no context, since half a pause is of no use.
func (c *Control) pause(e *entry, filesOnly bool) error {
	e.pausing.Store(true)
	defer e.pausing.Store(false)
	ctx := context.Background()
	err := e.loan.save() // now, while a failure can leave it running; and again once it can add no more
	if err == nil {
		err = c.node.PauseWith(ctx, e.record.ID, filesOnly, c.whyPaused(e.read()))
	}
	if err != nil {
		c.note(eventOf(e.read(), "sandbox.pause_failed", audit.Details{"error": outcomeOf(err)}))
		if fault.Is(err, fault.NoSpace) {
			c.log.Error("the disk is too full to pause a sandbox", "sandbox", e.record.ID, "error", err)
		}
		return err
	}
	return cmp.Or(c.notePaused(e, time.Now(), ""), c.records.Sync(ctx), e.loan.save())
}

// notePaused holds in memory even if the store fails, and then a restart finds the snapshot.
func (c *Control) notePaused(e *entry, at time.Time, notice string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	record := &e.record
	record.State, record.EndAt, record.PausedAt, record.Notice = store.Paused, at, at, notice
	record.Moving = false
	e.paused.Store(true)
	c.armExpiry(e)
	return c.records.SetState(context.Background(), *record)
}

// armExpiry needs the entry's lock.
func (c *Control) armExpiry(e *entry) {
	if e.expiry != nil {
		e.expiry.Stop()
	}
	if at, expires := e.record.ExpiresAt(); expires {
		e.expiry = time.AfterFunc(time.Until(at), func() {
			e.turn.Lock()
			defer e.turn.Unlock()
			if at, expires := e.read().ExpiresAt(); expires && time.Now().Before(at) {
				e.mu.Lock()
				defer e.mu.Unlock()
				c.armExpiry(e) // the clock has been set back
			} else if expires {
				_ = c.endPaused(e, node.Expired) // it is logged, and the next start tries again
			}
		})
	}
}

// endPaused needs the turn. The snapshot goes only once no power cut can bring the record back.
func (c *Control) endPaused(e *entry, cause node.Cause) error {
	ctx, id, now := context.Background(), e.record.ID, time.Now()
	end := func(ctx context.Context) error { return c.records.EndSandbox(ctx, id, c.epoch, now, string(cause)) }
	err := end(ctx)
	if err != nil {
		c.log.Error("could not record the end of a sandbox", "sandbox", id, "error", err)
		if !c.isWorker() || !fault.Is(err, fault.Unavailable) {
			return err
		}
		c.settleLater(id, err, end) // its row may have ended, so it must not go on
	}
	e.mu.Lock()
	c.note(eventOf(e.record, "sandbox.end", audit.Details{"cause": cause}))
	c.forget(e, cause)
	e.mu.Unlock()
	_ = c.records.Sync(ctx) // a full disk must not keep what would free it
	c.node.Discard(id)
	return err
}

// SetRetention says how long a sandbox may stay paused. Zero is for ever.
func (c *Control) SetRetention(ctx context.Context, by Principal, id string, retention time.Duration) error {
	return c.withTurn(ctx, by, id, func(e *entry, record store.Sandbox) error {
		if err := c.record(by.eventOn(id, "sandbox.retention", audit.Details{"seconds": retention.Seconds()})); err != nil {
			return err
		}
		record.Lifecycle.Retention = retention
		if err := cmp.Or(c.records.SetState(ctx, record), c.records.Sync(ctx)); err != nil {
			return err
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		e.record.Lifecycle = record.Lifecycle
		c.armExpiry(e)
		return nil
	})
}

// ConnectRequest asks that a sandbox run.
type ConnectRequest struct {
	Timeout time.Duration
	// These apply only to one that is paused. FilesOnly boots it, and drops its memory.
	FilesOnly bool
	CPUs      float64
	Memory    policy.Size

	// unpaced is for a resume that the team has not asked for.
	unpaced bool
}

// Connect returns a sandbox that lasts for the timeout, within its lifetime. It resumes one that is paused.
func (c *Control) Connect(ctx context.Context, by Principal, id string, request ConnectRequest) (sandbox Sandbox, resumed bool, err error) {
	err = c.withTurn(ctx, by, id, func(e *entry, record store.Sandbox) error {
		limits := record.Profile.Limits
		if resumed = record.State == store.Paused; resumed {
			err = c.resume(ctx, by, e, request)
		} else if request.FilesOnly || cmp.Or(request.CPUs, limits.CPUs) != limits.CPUs || cmp.Or(request.Memory, limits.Memory) != limits.Memory {
			err = fault.New(fault.Conflict, "sandbox %q is running: pause it before asking for a fresh boot, or for other CPUs or memory", id)
		} else {
			err = c.moveDeadline(ctx, by, e, request.Timeout, "sandbox.connect", true)
		}
		if err == nil {
			sandbox = c.describe(ctx, by, e.read())
		}
		return err
	})
	return sandbox, resumed, err
}

// resume needs the turn.
func (c *Control) resume(ctx context.Context, by Principal, e *entry, request ConnectRequest) error {
	if err := cmp.Or(c.checkNotDraining(), c.checkNotHeld(e.read()), c.policy().Permits(e.read().Profile)); err != nil {
		return err
	}
	e.mu.Lock()
	c.setProfile(e, c.policy().Current(e.record.Profile)) // a reload leaves the limits to a resume
	e.mu.Unlock()
	next, err := c.resumable(e.read(), request)
	if err != nil {
		return err
	}
	failed := func(err error) error {
		c.note(by.eventOn(next.ID, "sandbox.resume_failed", audit.Details{"error": outcomeOf(err)}))
		return err
	}
	release, err := c.reserve(ctx, next, !request.unpaced)
	if err != nil {
		return failed(err)
	}
	defer release()
	left := next.LastMoment().Sub(next.PausedAt)
	details := audit.Details{"memory": !request.FilesOnly, "limits": next.Profile.Limits, "trace": string(next.Profile.Trace)}
	if err := c.record(by.eventOn(next.ID, "sandbox.resume", details)); err != nil {
		return err
	}
	e.mu.Lock()
	spec, err := c.specOf(ctx, e)
	e.mu.Unlock()
	if err != nil {
		return failed(err)
	}
	spec.Profile = next.Profile
	until := func(now time.Time) time.Time { return now.Add(min(cmp.Or(request.Timeout, left), left)) }
	run := func(record *store.Sandbox, at time.Time) {
		record.State, record.EndAt, record.Profile, record.PausedFor = store.Running, until(at), next.Profile, record.PausedFor+at.Sub(record.PausedAt)
	}
	end := spanOf(ctx, "sandbox.resume", next)
	started, err := c.node.Resume(ctx, spec, node.Resumption{FilesOnly: request.FilesOnly, Until: until, Confirm: c.confirmation(e, run)})
	if end(err); err != nil {
		if c.isWorker() {
			_ = c.records.SetState(context.WithoutCancel(ctx), e.read()) // it may have been confirmed; a failure is tried again
		}
		return failed(err)
	}
	if started.Notice != "" {
		c.note(eventOf(next, "sandbox.notice", audit.Details{"notice": started.Notice}))
	}

	e.mu.Lock()
	record := &e.record
	if record.State == store.Paused {
		run(record, started.At)
		e.paused.Store(false)
		record.Notice = cmp.Or(started.Notice, record.Notice)
		c.armExpiry(e)
		c.watchUntil(record.ID, record.EndAt)
	}
	err = c.records.SetState(context.WithoutCancel(ctx), *record)
	e.mu.Unlock()
	if c.isWorker() {
		return nil // the row has said since the confirmation that it runs, and the rest is tried again
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		// A restart would take it for paused, and drop all that it did from now on.
		return errors.Join(err, c.pause(e, false))
	}
	return err
}

// resumable returns a paused sandbox as it would resume, or says why it cannot.
func (c *Control) resumable(record store.Sandbox, request ConnectRequest) (store.Sandbox, error) {
	profile := &record.Profile
	if err := profile.CheckTimeout(request.Timeout); err != nil {
		return record, err
	}
	if !record.PausedAt.Before(record.LastMoment()) {
		return record, fault.New(fault.Forbidden, "sandbox %q has run for its whole lifetime of %s: fork it to go on, or raise profiles.%s.limits.lifetime in the policy",
			record.ID, policy.FormatDuration(profile.Limits.Lifetime), profile.Name)
	}
	if request.CPUs != 0 || request.Memory != 0 {
		if _, err := c.policy().Resolve(policy.Request{Profile: profile.Name, CPUs: request.CPUs, Memory: request.Memory}); err != nil {
			return record, err
		}
		profile.Limits.CPUs, profile.Limits.Memory = cmp.Or(request.CPUs, profile.Limits.CPUs), cmp.Or(request.Memory, profile.Limits.Memory)
	}
	return record, nil
}

// wakeOnTraffic returns a sandbox that runs, once any pause under way is over.
func (c *Control) wakeOnTraffic(ctx context.Context, e *entry) (store.Sandbox, error) {
	e.turn.Lock()
	defer e.turn.Unlock()
	record := e.read()
	switch {
	case e.left.Load():
		return record, errMoved
	case record.State == store.Ended:
		return record, errGone
	case record.State == store.Running:
		return record, nil
	case record.Lifecycle.WakeFor == 0:
		return record, node.ErrPaused
	case ctx.Err() != nil:
		return record, ctx.Err()
	case time.Since(e.wakeFailedAt) < wakeRetry:
		return record, e.wakeFailure // or a queue of requests would each unpack it, ahead of a kill
	}
	owner := Principal{Team: record.Team, Name: record.Principal}
	err := c.resume(ctx, owner, e, ConnectRequest{Timeout: min(record.Lifecycle.WakeFor, record.Profile.Limits.Lifetime)})
	if err != nil && ctx.Err() == nil {
		e.wakeFailure, e.wakeFailedAt = err, time.Now()
	}
	return e.read(), err
}
