package control

import (
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/report"
)

// Report sums up a sandbox of the caller's team from the audit log, so it also has those of past one-shot runs.
func (c *Control) Report(by Principal, id string) (report.Report, error) {
	if err := c.require(by, Agent, "reading a report"); err != nil {
		return report.Report{}, err
	}
	entered, live := c.live.Load(id)
	if live && entered.(*entry).record.Team == by.Team {
		c.node.FlushTrace(id)
	}
	var builder report.Builder
	found := false
	err := c.audit.Scan(id, func(event audit.Stored) {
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
