package worker

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	// flushPatience is how long an answer waits for the records of what has already happened.
	flushPatience = 5 * time.Second
	// newWork is the gate of the requests that are for no sandbox yet.
	newWork = ""
)

type callerKey struct{}

// Authenticate is a worker's: it takes the front's word, and ignores any key.
func (w *Worker) Authenticate(ctx context.Context, _ string) (control.Principal, error) {
	caller, _ := ctx.Value(callerKey{}).(*control.Caller)
	if caller == nil {
		return control.Principal{}, fault.New(fault.Unauthenticated, "an API key is required in the X-API-Key header, on the API's own address")
	}
	return w.core.Load().Control.Accept(*caller)
}

// ServeHTTP answers a front's calls, and the requests that it passes on. No path can make one of the other.
func (w *Worker) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	encoded := r.Header.Get(link.HopHeader)
	if encoded == "" {
		w.Calls.ServeHTTP(out, r)
		return
	}
	hop, err := link.DecodeHop(encoded)
	if err == nil {
		err = w.serve(out, r, hop)
	}
	if err != nil && hop.AwaitsContinue {
		out.Header().Set("Connection", "close") // or the server would first wait for the body
	}
	if errors.Is(err, control.ErrElsewhere) {
		out.Header().Set(link.ElsewhereHeader, hop.Run)
		out.WriteHeader(http.StatusMisdirectedRequest)
	} else if err != nil {
		httpio.Door{Log: w.log}.WriteError(out, r, err)
	}
}

// serve returns an error only if it has neither read the body nor answered.
func (w *Worker) serve(out http.ResponseWriter, r *http.Request, hop link.Hop) error {
	core := w.core.Load()
	if core == nil || hop.Run != w.run || isClosed(w.retired) {
		return control.ErrElsewhere
	}
	door, err := core.Door(hop.Door)
	if err != nil {
		return err
	}
	core.Control.NoteChanges(hop.Changes)
	if !hop.Asking {
		leave, err := w.enter(r.Context(), core.Control, hop.Sandbox)
		if err != nil {
			return err
		}
		defer leave()
	}
	if hop.AwaitsContinue {
		out.WriteHeader(http.StatusContinue) // now, since a route may answer before it reads
	}
	r = r.WithContext(context.WithValue(r.Context(), callerKey{}, hop.Caller))
	r.Header.Del(link.HopHeader)
	if r.RemoteAddr = hop.Client; !hop.TLS {
		r.TLS = nil
	}
	door.ServeHTTP(out, r)

	// An answer is not whole until this returns, so no record of it can be lost with the worker.
	w.flush(r.Context())
	return nil
}

func (w *Worker) flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, flushPatience)
	defer cancel()
	_ = w.core.Load().Flush(ctx) // it has happened, and its records are held until they can be written
}

// enter keeps a sandbox on this worker until leave is called. With no ID, it holds back a drain.
func (w *Worker) enter(ctx context.Context, c *control.Control, id string) (leave func(), err error) {
	if leave, err = w.gates.enter(ctx, id); err != nil {
		return nil, err
	}
	switch {
	case id == newWork && w.draining.Load():
		err = control.ErrElsewhere
	case id == newWork:
	case w.draining.Load() && c.IsPaused(id): // the drain is about to give it up, and it could not resume here
		err = control.ErrElsewhere
	default:
		err = c.Adopt(ctx, id)
	}
	if err != nil {
		leave()
		return nil, err
	}
	return leave, nil
}
