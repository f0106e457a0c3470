// Package admin is the door for what E2B's API lacks: everything below
// /caisson/v1, and the probes. It translates, and decides nothing.
package admin

import (
	_ "embed"
	"io"
	"net/http"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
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

// readRequired is httpio.ReadKnownJSON for a body that must not be empty.
func readRequired(w http.ResponseWriter, r *http.Request, into any) error {
	body, err := httpio.ReadBody(w, r, policy.MiB)
	if err != nil {
		return err
	}
	return httpio.DecodeKnownJSON(body, into)
}
