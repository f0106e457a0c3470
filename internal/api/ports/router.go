// Package ports is the door to the servers that sandboxes run.
//
// Each port is an origin of its own, PORT-ID.domain. A request to such a host
// never reaches the API, and what a guest sends is never a page of another origin.
package ports

import (
	"net/http"
	"strconv"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/mcp/endpoint"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Router tells requests for sandboxes from the rest. As a handler, it is a listener that has no API.
type Router struct {
	door                httpio.Door
	ports               *control.Ports
	domain              Domain
	daemon, interpreter http.Handler
	// mcp needs no closing, since control ends its sessions.
	mcp *endpoint.Sessions
}

// NewRouter returns the router of a domain. The version is Caisson's.
func NewRouter(door httpio.Door, ports *control.Ports, domain Domain, version string) *Router {
	rt := &Router{door: door, ports: ports, domain: domain, daemon: e2b.Daemon(door), interpreter: e2b.Interpreter(door)}
	rt.mcp = rt.newMCPSessions(version)
	return rt
}

// route is where a request goes.
type route struct {
	target
	// byHost is unset for a request that names its port in headers, on an origin that is not the port's.
	byHost bool
}

func (to route) isCaisson() bool {
	return to.port == policy.DaemonPort || to.port == policy.InterpreterPort
}

// routeOf returns the zero route for a request that names no port of a guest's own, and has no sandbox's host.
func (rt *Router) routeOf(r *http.Request) (route, error) {
	if to, isSandbox, err := rt.domain.match(r.Host); isSandbox {
		return route{to, true}, err
	}
	port := r.Header.Get(e2b.PortHeader)
	if port == "" || port == e2b.DaemonPort || port == e2b.InterpreterPort {
		return route{}, nil
	}
	to, err := parseTarget(port, r.Header.Get(e2b.SandboxHeader))
	return route{target: to}, err
}

// SandboxOf says whether a request is for a port, and of which sandbox. That is empty if it is misspelt.
// A request to an origin of the guest's own has credentials that are not Caisson's.
func (rt *Router) SandboxOf(r *http.Request) (id string, ownOrigin, isPort bool) {
	to, err := rt.routeOf(r)
	return to.sandbox, to.byHost && !to.isCaisson(), err != nil || to != route{}
}

// Before returns the API's listener, which serves the sandboxes' ports too if it is shared.
func (rt *Router) Before(api http.Handler, shared bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch to, err := rt.routeOf(r); {
		case err != nil:
			rt.door.WriteError(w, r, err)
		case to == route{}:
			api.ServeHTTP(w, r)
		case !shared:
			rt.door.WriteError(w, r, fault.New(fault.Invalid, "this is the API's address; sandboxes' ports are served at PORT-ID.%s", rt.domain))
		default:
			rt.serve(w, r, to)
		}
	})
}

func (rt *Router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch to, err := rt.routeOf(r); {
	case err != nil:
		rt.door.WriteError(w, r, err)
	case to != route{}:
		rt.serve(w, r, to)
	case r.Header.Get(e2b.PortHeader) == e2b.InterpreterPort:
		rt.interpreter.ServeHTTP(w, r)
	default:
		rt.daemon.ServeHTTP(w, r)
	}
}

func (rt *Router) serve(w http.ResponseWriter, r *http.Request, to route) {
	if to.port == control.MCPPort && rt.serveMCP(w, r, to) {
		return
	}
	if !to.isCaisson() {
		rt.forward(w, r, to)
		return
	}
	// The host decides, whatever the headers say.
	r = r.Clone(r.Context())
	r.Header.Set(e2b.SandboxHeader, to.sandbox)
	r.Header.Set(e2b.PortHeader, strconv.Itoa(int(to.port)))
	if to.port == policy.DaemonPort {
		rt.daemon.ServeHTTP(w, r)
	} else {
		rt.interpreter.ServeHTTP(w, r)
	}
}
