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

	// Cluster is set on a front, whose Stats are the sum of the workers'.
	Cluster *Census
	// Occupancy is set on a worker. It is the share of its places that are taken or waited for.
	Occupancy *float64
}

// Census is what a front knows of the cluster beside its Stats, and of itself.
type Census struct {
	Workers        map[WorkerState]int
	Paused         int
	Ready, Leaving bool
}

// Health waits for no sandbox.
func (c *Control) Health() Health {
	h := Health{Stats: c.Stats(), Paused: c.countSandboxes().paused, Draining: c.IsDraining(), Sinks: c.evidence.sinks.Statuses()}
	c.approvals.mu.Lock()
	h.Approvals = len(c.approvals.pending)
	c.approvals.mu.Unlock()
	if c.isFront() {
		h.Cluster = new(c.workers.Census())
		h.Ready, h.Draining, h.Paused = h.Cluster.Ready, h.Cluster.Leaving, h.Cluster.Paused
	} else if c.isWorker() {
		h.Draining, h.Occupancy = c.worker.isLeaving(), new(float64(h.Capacity-c.node.Room())/float64(max(h.Capacity, 1)))
	}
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
