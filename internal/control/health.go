package control

import (
	"context"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit/sink"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/telemetry"
)

// Health is the whole server in totals, which anyone may see.
type Health struct {
	node.Stats
	Paused, Approvals, Builds int
	Draining                  bool
	// AuditRecords is how many have been sealed, and AuditLag how long the oldest of the others has waited.
	AuditRecords int64
	AuditLag     time.Duration
	AuditFailing bool
	Sinks        []sink.Status
}

// Health waits for no sandbox.
func (c *Control) Health() Health {
	h := Health{Stats: c.Stats(), Paused: c.countSandboxes().paused, Draining: c.IsDraining(), Sinks: c.evidence.sinks.Statuses()}
	c.approvals.mu.Lock()
	h.Approvals = len(c.approvals.pending)
	c.approvals.mu.Unlock()
	h.Builds = c.Builds()
	latest, err := c.audit.Latest()
	h.AuditRecords = latest.Size
	h.AuditLag, h.AuditFailing = c.audit.Lag()
	h.AuditFailing = h.AuditFailing || err != nil && c.evidence.elsewhere == nil // a worker cannot read the log
	return h
}

type sandboxCounts struct{ active, paused int }

// countSandboxes takes no entry's lock, which a start holds for as long as it lasts.
func (c *Control) countSandboxes() (counts sandboxCounts) {
	for _, found := range c.live.Range {
		if found.(*entry).paused.Load() {
			counts.paused++
		} else {
			counts.active++
		}
	}
	return counts
}

// spanOf starts a span for something that is done to a sandbox.
func spanOf(ctx context.Context, name string, record store.Sandbox) (end func(error)) {
	telemetry.NoteSandbox(ctx, record.ID)
	return telemetry.Step(ctx, name, "sandbox", record.ID, "profile", record.Profile.Name, "tier", record.Profile.Tier)
}
