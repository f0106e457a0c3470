// Package httpio is how the HTTP doors read requests and write errors.
package httpio

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/telemetry"
)

// SandboxHeader names the sandbox that a request is for.
const SandboxHeader = "E2b-Sandbox-Id"

// Door holds what every route needs.
type Door struct {
	Control *control.Control
	// Authenticate says whose key a secret is.
	Authenticate func(ctx context.Context, secret string) (control.Principal, error)
	Log          *slog.Logger
	// Domain is what the SDKs put after PORT-ID. to reach a port of a sandbox. It may be empty.
	Domain string
	// Observer has the sandboxes' metrics and logs. Only a server has one.
	Observer *control.Observer
	// Metrics are the server's own. Only a server has them.
	Metrics *telemetry.Metrics
}

// WriteJSON answers with a value.
func WriteJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // the client has gone
}

// MarkAsDownload keeps a guest's bytes from being shown as a page of this origin.
func MarkAsDownload(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", "attachment")
}

// NoRoute is the answer for a path or a method that nothing serves.
func (d Door) NoRoute(w http.ResponseWriter, r *http.Request) {
	d.WriteError(w, r, fault.New(fault.NotFound, "there is no route %s %.256q", r.Method, r.URL.Path))
}

// Seal finishes a mux of Caisson's own routes.
func (d Door) Seal(mux *http.ServeMux) http.Handler {
	mux.HandleFunc("/", d.NoRoute)
	return sealed{mux}
}

// sealed is no closure, so that a test can find its routes.
type sealed struct{ mux *http.ServeMux }

func (s sealed) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	telemetry.ServeRoutes(s.mux, w, r)
}
