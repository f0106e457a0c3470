package control

import (
	"context"
	"errors"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/report"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// Report sums up a sandbox of the caller's team from the audit log, so it also has those of past one-shot runs.
func (c *Control) Report(ctx context.Context, by Principal, id string) (report.Report, error) {
	if err := c.require(by, Agent, "reading a report"); err != nil {
		return report.Report{}, err
	}
	live, err := c.flushIfLive(ctx, by.Team, id)
	if err != nil {
		return report.Report{}, err
	}
	var builder report.Builder
	found := false
	err = c.audit.Scan(id, func(event audit.Stored) {
		if event.Team == by.Team {
			found = true
			builder.Add(event)
		}
	})
	switch {
	case err != nil:
		return report.Report{}, err
	case !found:
		return report.Report{}, errNoSandbox(id)
	}
	made := builder.Finish(live)
	if err := by.checkRead(id, "report", made.Profile, builder.ByOperator); err != nil {
		return report.Report{}, err
	}
	return made, nil
}

// flushIfLive reports whether a sandbox is a team's and has not ended, and if so brings its trace up to date.
func (c *Control) flushIfLive(ctx context.Context, team, id string) (bool, error) {
	if !c.isFront() {
		found, live := c.live.Load(id)
		if !live || found.(*entry).record.Team != team {
			return false, nil
		}
		c.node.FlushTrace(id)
		return true, nil
	}
	switch record, err := c.store.Sandbox(ctx, id); {
	case errors.Is(err, store.ErrNotFound):
		return false, nil
	case err != nil || record.Team != team || record.State == store.Ended:
		return false, err
	case record.State == store.Running:
		return true, c.workers.FlushTrace(ctx, record)
	}
	return true, nil
}

// FlushTrace returns on a worker when the audit log has all that a sandbox's kernel has seen.
func (c *Control) FlushTrace(ctx context.Context, id string) error {
	c.node.FlushTrace(id)
	return c.audit.Flush(ctx)
}
