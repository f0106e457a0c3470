package front

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/api/ports"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/telemetry"
)

const (
	// maxKept is the largest body that is read before it is passed on, from a caller who has yet to be let in.
	maxKept = 64 * policy.KiB
	// maxKeyed is the doors' own limit on the body of a call with a key.
	maxKeyed = policy.MiB

	refreshPatience = 2 * time.Second
)

// Listener is one of a front's.
type Listener struct {
	link.Door
	// Errors writes them, and says whose a key is.
	Errors httpio.Door
	Router *ports.Router
	// Local is the listener as one machine has it. It answers all that needs no worker.
	Local http.Handler
}

// router sends each request of a listener's to a worker, or leaves it to the front's own doors.
type router struct {
	*Front
	Listener
	mux *http.ServeMux
}

// Handler returns that of a listener.
func (f *Front) Handler(listener Listener) http.Handler {
	rt := &router{f, listener, http.NewServeMux()}
	rt.addRoutes()
	return rt
}

func (rt *router) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	if rt.leaving.Load() && r.Header.Get("Upgrade") == "" {
		out.Header().Set("Connection", "close") // so that the client's next call goes to another front
	}
	id, ownOrigin, isPort := rt.Router.SandboxOf(r)
	_, pattern := rt.mux.Handler(r)
	switch {
	case isPort && rt.Ports:
		rt.toSandbox(out, r, id, ownOrigin, 0) // a guest may answer before it reads
	case !isPort && !rt.API:
		rt.inside(out, r)
	case !isPort && pattern != "":
		telemetry.ServeRoutes(rt.mux, out, r)
	default:
		rt.Local.ServeHTTP(out, r)
	}
}

// inside passes on a request that names its sandbox in a header. The worker checks its token.
func (rt *router) inside(out http.ResponseWriter, r *http.Request) {
	rt.toSandbox(out, r, r.Header.Get(httpio.SandboxHeader), false, maxKept)
}

// toSandbox first reads a body of up to kept bytes.
func (rt *router) toSandbox(out http.ResponseWriter, r *http.Request, id string, ownOrigin bool, kept policy.Size) {
	if signed, isSigned := e2b.SignedURLOf(r); isSigned && id == "" {
		var err error
		if id, err = rt.control.SignerOf(r.Context(), signed); err != nil {
			rt.Errors.WriteError(out, r, err)
			return
		}
	}
	if id == "" {
		rt.Local.ServeHTTP(out, r)
		return
	}
	l := rt.relayTo(visit{sandbox: id, anyWorker: true})
	l.streams, l.ownOrigin = true, ownOrigin
	if r.ContentLength < 0 && r.Pattern == startRoute {
		measureIfSmall(out, r)
	}
	if r.ContentLength >= 0 && r.ContentLength <= int64(kept) && !rt.keep(out, r, l, kept) {
		return
	}
	rt.pass(out, r, l)
}

// measureIfSmall finds the length of a body that comes in chunks, unless it is too large to keep.
// That spares the round trip in which a worker asks for it.
func measureIfSmall(out http.ResponseWriter, r *http.Request) {
	body := httpio.SteadyBody(out, r)
	first, err := io.ReadAll(io.LimitReader(body, int64(maxKept)+1))
	if err == nil && len(first) <= int(maxKept) {
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(first)), int64(len(first))
	} else { // a failure comes again
		r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(first), r.Body))
	}
}

// relayFor returns that of a caller's new work, which has yet to be told how to choose.
func (rt *router) relayFor(by control.Principal) *relay {
	return &relay{front: rt.Front, hop: link.Hop{Caller: by.Caller(), Door: rt.Door}}
}

func (rt *router) relayTo(v visit) *relay {
	return &relay{front: rt.Front, hop: link.Hop{Sandbox: v.sandbox, Door: rt.Door}, choose: func(ctx context.Context) (*Worker, error) {
		return rt.ownerOf(ctx, v)
	}}
}

// keep reads a request's body, so that it can be looked at and sent again. It has answered if it returns false.
func (rt *router) keep(out http.ResponseWriter, r *http.Request, l *relay, limit policy.Size) bool {
	body, err := httpio.ReadBody(out, r, limit)
	if err != nil {
		rt.Errors.WriteError(out, r, err)
		return false
	}
	l.body, r.Body = append([]byte{}, body...), io.NopCloser(bytes.NewReader(body))
	return true
}

// pass relays a request. For a sandbox that no worker has, the front's own doors give the answer that one machine would.
func (rt *router) pass(out http.ResponseWriter, r *http.Request, l *relay) {
	telemetry.NoteSandbox(r.Context(), l.hop.Sandbox)
	switch err := l.serve(out, r); {
	case errors.Is(err, errNotLive):
		if l.body != nil {
			r.Body = io.NopCloser(bytes.NewReader(l.body))
		}
		rt.Local.ServeHTTP(out, r.WithContext(httpio.Counted(r.Context())))
	case err != nil:
		rt.Errors.WriteError(out, r, err)
	}
}

// keyedFunc answers a caller whose key has been checked and counted.
type keyedFunc func(out http.ResponseWriter, r *http.Request, by control.Principal)

func (rt *router) keyed(route keyedFunc) http.HandlerFunc {
	return func(out http.ResponseWriter, r *http.Request) {
		by, err := rt.Errors.Admit(r)
		if err != nil {
			rt.Errors.WriteError(out, r, err)
			return
		}
		route(out, r, by)
	}
}

// thenRefresh answers here, and tells the workers of a change before the caller hears of it.
func (rt *router) thenRefresh(out http.ResponseWriter, r *http.Request) {
	rt.Local.ServeHTTP(&beforeSuccess{out, func() { rt.Refresh(r.Context()) }}, r)
}

type beforeSuccess struct {
	http.ResponseWriter
	first func()
}

func (b *beforeSuccess) WriteHeader(status int) {
	if status/100 == 2 {
		b.first()
	}
	b.ResponseWriter.WriteHeader(status)
}

func (b *beforeSuccess) Unwrap() http.ResponseWriter { return b.ResponseWriter }
