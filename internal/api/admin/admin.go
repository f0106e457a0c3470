// Package admin is the door for what E2B's API lacks: everything below
// /caisson/v1, and the probes. It translates, and decides nothing.
package admin

import (
	_ "embed"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// Prefix starts the path of every route that takes a key.
const Prefix = "/caisson/v1"

//go:embed openapi.yaml
var openAPI []byte

type door struct {
	httpio.Door
	version string
}

// Register adds the routes to a mux.
func Register(mux *http.ServeMux, shared httpio.Door, version string) {
	d := door{shared, version}
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", d.ready)
	metrics := sync.OnceValue(d.metricsHandler) // a one-shot run never needs it
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) { metrics().ServeHTTP(w, r) })
	mux.HandleFunc("GET "+Prefix+"/openapi.yaml", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/yaml")
		_, _ = w.Write(openAPI)
	})

	mux.Handle("GET "+Prefix+"/status", d.Keyed(http.StatusOK, d.status))
	mux.Handle("GET "+Prefix+"/sandboxes/{id}", d.Keyed(http.StatusOK, d.sandbox))
	mux.Handle("GET "+Prefix+"/sandboxes/{id}/usage", d.Keyed(http.StatusOK, d.usage))
	mux.Handle("GET "+Prefix+"/sandboxes/{id}/report", d.Keyed(http.StatusOK, d.report))
	mux.Handle("GET "+Prefix+"/bom", d.Keyed(http.StatusOK, d.bom))
	mux.Handle("GET "+Prefix+"/keys", d.Keyed(http.StatusOK, d.listKeys))
	mux.Handle("POST "+Prefix+"/keys", d.Keyed(http.StatusCreated, d.createKey))
	mux.Handle("DELETE "+Prefix+"/keys/{id}", d.Keyed(http.StatusNoContent, d.revokeKey))
	mux.Handle("POST "+Prefix+"/guard", d.Keyed(http.StatusOK, d.guardText))
	d.registerTeams(mux)
	d.registerOperations(mux)
	d.registerAlerts(mux)
	d.registerAudit(mux)
	d.registerEgress(mux)
	d.registerImages(mux)
	d.registerVolumes(mux)
	d.registerWorkspaces(mux)
	d.registerMCP(mux)
	d.registerVerify(mux)
	RegisterApprovals(mux, shared)
	if d.Observer != nil {
		d.registerSessions(mux)
		d.registerOverview(mux)
		d.registerTerminals(mux)
	}
}

func (d door) ready(w http.ResponseWriter, _ *http.Request) {
	if d.Control.IsDraining() {
		http.Error(w, "draining", http.StatusServiceUnavailable)
		return
	}
	if !d.Control.Stats().Ready {
		http.Error(w, "the pools are warming", http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ready\n")
}

// Status is the server, as a key sees it.
type Status struct {
	Version string            `json:"version"`
	Caller  control.Principal `json:"caller"`
	Node    node.Stats        `json:"node"`
	// Operator is set if the caller runs the deployment.
	Operator bool `json:"operator"`
	Draining bool `json:"draining,omitempty"`
}

func (d door) status(_ http.ResponseWriter, _ *http.Request, by control.Principal) (any, error) {
	return Status{d.version, by, d.Control.Stats(), by.IsOperator(), d.Control.IsDraining()}, nil
}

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

// KeyRequest asks for a key.
type KeyRequest = control.KeyRequest

func (d door) listKeys(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return d.Control.Keys(r.Context(), by, r.URL.Query().Get("team"))
}

func (d door) createKey(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	request := KeyRequest{Role: control.Agent}
	if err := httpio.ReadKnownJSON(w, r, &request); err != nil {
		return nil, err
	}
	return d.Control.CreateKey(r.Context(), by, request)
}

func (d door) revokeKey(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return nil, d.Control.RevokeKey(r.Context(), by, r.PathValue("id"))
}
