// Package e2b is the door that E2B's SDKs use, in both generations of their
// API. It translates, and decides nothing.
//
// One port serves what E2B spreads over three: the control plane, each
// sandbox's daemon, and its interpreter.
package e2b

import (
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// The headers and ports that route a request into a sandbox.
const (
	SandboxHeader      = "E2b-Sandbox-Id"
	PortHeader         = "E2b-Sandbox-Port"
	AccessTokenHeader  = "X-Access-Token"
	TrafficTokenHeader = "E2B-Traffic-Access-Token"
	DaemonPort         = "49983"
	InterpreterPort    = "49999"
)

const (
	// envdVersion is the lowest that switches on all that the SDKs can do.
	envdVersion    = "0.6.4"
	maxControlBody = policy.MiB
	// maxCallBody bounds a cell, a command or a piece of stdin.
	maxCallBody = 8 * policy.MiB
)

type door struct{ httpio.Door }

// Register adds the routes to a mux.
func Register(mux *http.ServeMux, shared httpio.Door) {
	d := door{shared}
	mux.Handle("POST /sandboxes", d.Keyed(http.StatusCreated, d.create(defaultTimeoutV1)))
	mux.Handle("POST /v2/sandboxes", d.Keyed(http.StatusCreated, d.create(defaultTimeout)))
	for _, version := range []string{"", "/v2"} {
		mux.Handle("GET "+version+"/sandboxes", d.Keyed(http.StatusOK, d.list(version != "")))
	}
	mux.Handle("GET /sandboxes/{id}", d.Keyed(http.StatusOK, d.get))
	mux.Handle("DELETE /sandboxes/{id}", d.Keyed(http.StatusNoContent, d.kill))
	mux.Handle("POST /sandboxes/{id}/timeout", d.Keyed(http.StatusNoContent, d.setTimeout))
	mux.Handle("POST /sandboxes/{id}/refreshes", d.Keyed(http.StatusNoContent, d.refresh))
	mux.Handle("PUT /sandboxes/{id}/network", d.Keyed(http.StatusNoContent, d.setNetwork))
	d.registerSecrets(mux)
	d.registerLifecycle(mux)
	d.registerTemplates(mux)
	d.registerVolumes(mux)
	d.registerObservations(mux)
	// A 404 here would read to a client as a sandbox that is gone.
	mux.Handle("/sandboxes/{id}/{operation...}", d.Keyed(0, unsupported))

	mux.HandleFunc("GET /health", d.health)
	d.registerFiles(mux)
	d.registerProcesses(mux)
	d.registerFilesystem(mux)
	d.registerInterpreter(mux)
}

func unsupported(_ http.ResponseWriter, r *http.Request, _ control.Principal) (any, error) {
	return nil, fault.New(fault.Unsupported, "Caisson does not support %s %.256q", r.Method, r.URL.Path)
}

func (d door) health(w http.ResponseWriter, r *http.Request) {
	if id := r.Header.Get(SandboxHeader); id != "" {
		if err := d.Control.IsRunning(id); err != nil {
			d.WriteError(w, r, err)
			return
		}
	}
	w.WriteHeader(http.StatusNoContent)
}

// guestFunc answers a request to a sandbox. It returns an error only if it has written nothing.
type guestFunc func(w http.ResponseWriter, r *http.Request, guest *control.Guest) error

type errorWriter func(w http.ResponseWriter, r *http.Request, err error)

// inSandbox wraps a route that takes a sandbox's access token.
func (d door) inSandbox(writeError errorWriter, route guestFunc) http.HandlerFunc {
	return d.withToken(control.AccessToken, AccessTokenHeader, writeError, route)
}

func (d door) withToken(kind control.TokenKind, header string, writeError errorWriter, route guestFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id, port := r.Header.Get(SandboxHeader), r.Header.Get(PortHeader)
		if id == "" {
			d.WriteError(w, r, fault.New(fault.Invalid, "the %s header must name the sandbox", SandboxHeader))
			return
		}
		if port != "" && port != DaemonPort && port != InterpreterPort {
			d.WriteError(w, r, fault.New(fault.Unsupported, "Caisson does not forward to a sandbox's own ports"))
			return
		}
		guest, err := d.Control.Enter(r.Context(), id, kind, r.Header.Get(header))
		serveGuest(w, r, guest, err, writeError, route)
	}
}

// serveGuest answers with the refusal of an entry, or runs a route for as long as the token's key lasts.
func serveGuest(w http.ResponseWriter, r *http.Request, guest *control.Guest, err error, writeError errorWriter, route guestFunc) {
	if err == nil {
		var done, left func()
		r, done = httpio.While(w, r, guest.Until())
		defer done()
		r, left = httpio.While(w, r, guest.Stay())
		defer left()
		err = route(w, r, guest)
	}
	if err != nil {
		writeError(w, r, err)
	}
}
