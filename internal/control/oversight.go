package control

import (
	"context"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/report"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// Oversight is how a front learns what only its workers' memory has, and acts on that.
type Oversight interface {
	// Approvals fails if a worker that may have some does not answer.
	Approvals(ctx context.Context, team string) ([]Approval, error)
	// Glances returns those that it could get, by ID, even with an error.
	Glances(ctx context.Context, of []store.Sandbox, measure bool) (map[string]Glance, error)
	// KeptOutput has none once the sandbox's last worker has gone.
	KeptOutput(ctx context.Context, of store.Sandbox, after int64) (RecentOutput, error)
	// FlushTrace returns when the audit log has all that a running sandbox's kernel has seen.
	FlushTrace(ctx context.Context, of store.Sandbox) error
	JudgeFindings(ctx context.Context, found Findings) error
	Kill(ctx context.Context, by Principal, id string) error

	// Refresh and SaveUse pass over a worker that does not answer, which does both by itself within seconds.
	Refresh(ctx context.Context)
	SaveUse(ctx context.Context, team string)
	Reload(ctx context.Context, by Principal) []WorkerReloaded
	Roster(ctx context.Context) ([]WorkerStatus, error)
	Census() Census
}

// Services are what a front does for a worker, since they take the audit log or a key that no worker holds.
type Services interface {
	// Notify is one try at a webhook.
	Notify(ctx context.Context, notice Notice) error
	// WasVisited reports whether the audit log has a command of that principal's in one of the worker's sandboxes.
	WasVisited(ctx context.Context, sandbox, principal string) (bool, error)
	// Activity sums up one of the worker's sandboxes, from an action on.
	Activity(ctx context.Context, sandbox, first string) (report.Report, error)
	// GrantServers lets the worker have the templates of the MCP servers that one of its sandboxes has chosen.
	GrantServers(ctx context.Context, sandbox string) error
	Reauthenticate(ctx context.Context, credential string) (Caller, error)
}

// Glance is what a sandbox's record does not say of it.
type Glance struct {
	Samples     []node.Sample `json:"samples,omitempty"`
	Hibernating bool          `json:"hibernating,omitempty"`
	Waiting     []string      `json:"waiting,omitempty"`
}

// Glances is a worker's answer to a front. With measure, it has only each sandbox's latest sample, which is fresh.
func (o *Observer) Glances(ctx context.Context, team string, ids []string, measure bool) map[string]Glance {
	c, glances := o.control, map[string]Glance{}
	if measure {
		for i, samples := range o.meter.Samples(ctx, ids...) {
			glances[ids[i]] = Glance{Samples: samples[max(0, len(samples)-1):]}
		}
		return glances
	}
	for _, id := range ids {
		glances[id] = Glance{o.meter.History(id, time.Now().Add(-overviewSpan)), c.IsHibernating(id), c.waitingIn(team, id)}
	}
	return glances
}

// glances is for sandboxes of one team.
func (o *Observer) glances(ctx context.Context, of []store.Sandbox, measure bool) (map[string]Glance, error) {
	if len(of) == 0 {
		return nil, nil
	}
	if o.control.isFront() {
		return o.control.workers.Glances(ctx, of, measure)
	}
	ids := make([]string, len(of))
	for i, record := range of {
		ids[i] = record.ID
	}
	return o.Glances(ctx, of[0].Team, ids, measure), nil
}

// WorkerState is what a front makes of a worker.
type WorkerState string

// The states.
const (
	WorkerStarting WorkerState = "starting"
	WorkerTaking   WorkerState = "taking"
	WorkerDraining WorkerState = "draining"
	WorkerSilent   WorkerState = "silent"
)

// WorkerStates are all of them.
var WorkerStates = []WorkerState{WorkerStarting, WorkerTaking, WorkerDraining, WorkerSilent}

// WorkerStatus describes one. The version and the load are from its last answer to this front.
type WorkerStatus struct {
	Name    string      `json:"name"`
	Address string      `json:"address"`
	Version string      `json:"version"`
	State   WorkerState `json:"state"`
	Load    node.Stats  `json:"load"`
	// HeardAt is when any front last heard from it.
	HeardAt time.Time `json:"heardAt"`
}

// Workers lists a cluster's, oldest first.
func (c *Control) Workers(ctx context.Context, by Principal) ([]WorkerStatus, error) {
	if err := c.requireOperator(by, "listing workers"); err != nil {
		return nil, err
	}
	if !c.isFront() {
		return nil, fault.New(fault.Unsupported, "this server is a single machine, and has no workers")
	}
	return c.workers.Roster(ctx)
}
