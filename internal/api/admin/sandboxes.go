package admin

import (
	"net/http"
	"time"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// Sandbox is what a sandbox was given, and how it ended.
type Sandbox struct {
	ID        string      `json:"id"`
	Principal string      `json:"principal"`
	Template  string      `json:"template"`
	Profile   string      `json:"profile"`
	Tier      string      `json:"tier"`
	Limits    Limits      `json:"limits"`
	State     store.State `json:"state"`
	StartedAt time.Time   `json:"startedAt"`
	EndAt     time.Time   `json:"endAt"`

	Metadata map[string]string `json:"metadata,omitempty"`

	// Hibernating is set for one that counts as running, and is on disk until its next call.
	Hibernating bool   `json:"hibernating,omitempty"`
	Notice      string `json:"notice,omitempty"`
	// Waiting has the IDs of its actions that wait for approval.
	Waiting []string `json:"waiting,omitempty"`
	// HeldBy is the kind of alert that keeps it paused.
	HeldBy string       `json:"heldBy,omitempty"`
	Marks  policy.Marks `json:"marks,omitzero"`

	Cause  node.Cause `json:"cause,omitempty"`
	Limit  wire.Limit `json:"limit,omitempty"`
	Reason string     `json:"reason,omitempty"`
}

// Limits are a sandbox's.
type Limits struct {
	CPUs      float64     `json:"cpus"`
	Memory    policy.Size `json:"memoryBytes"`
	Disk      policy.Size `json:"diskBytes"`
	Output    policy.Size `json:"outputBytes"`
	Processes int         `json:"processes"`
	Lifetime  float64     `json:"lifetimeSeconds"`
}

func (d door) sandbox(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	record, err := d.Control.Lookup(r.Context(), by, r.PathValue("id"))
	return shownSandbox(record.Sandbox, control.Glance{Hibernating: d.Control.IsHibernating(record.ID), Waiting: d.Control.Waiting(record)}), err
}

func shownSandbox(record store.Sandbox, glance control.Glance) Sandbox {
	limits := record.Profile.Limits
	shown := Sandbox{
		ID: record.ID, Principal: record.Principal, Template: record.Template, Profile: record.Profile.Name, Tier: record.Profile.Tier,
		Limits: Limits{limits.CPUs, limits.Memory, limits.Disk, limits.Output, limits.Processes, limits.Lifetime.Seconds()},
		State:  record.State, StartedAt: record.StartedAt.UTC(), EndAt: record.EndAt.UTC(),
		Hibernating: glance.Hibernating, Notice: record.Notice, HeldBy: record.Lifecycle.HeldBy,
		Marks: record.Marks, Waiting: glance.Waiting, Metadata: record.Metadata,
	}
	if cause := node.Cause(record.Cause); cause != "" {
		shown.Cause, shown.Limit, shown.Reason = cause.Class(), cause.Limit(), cause.Explain(record.Profile)
	}
	return shown
}

func (d door) usage(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return d.Control.Usage(r.Context(), by, r.PathValue("id"))
}

func (d door) report(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return d.Control.Report(r.Context(), by, r.PathValue("id"))
}
