// Package worker is a worker's end of the cluster: its enrolment, the door that fronts pass requests to, its calls to them, and its drain.
package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

var (
	// ErrRetired ends a run that was cut off for too long. Its sandboxes have been reported lost, or have gone to others.
	ErrRetired = errors.New("the cluster has given up this worker, which no front had heard from; a new start joins afresh")

	errRetired = fault.New(fault.Unavailable, "the cluster has given up the sandbox's worker")
)

// Worker is one run of one.
type Worker struct {
	// Fronts can be called once it is enrolled.
	Fronts *Fronts
	// Calls are those that it answers. Add to them before it serves.
	Calls *link.Mux

	version, run string
	log          *slog.Logger
	gates        gates

	enrolling sync.Once
	enrolment link.Enrolment
	enrolled  chan struct{}
	retired   chan struct{}
	// core is nil until it has started.
	core     atomic.Pointer[Core]
	draining atomic.Bool
}

// Core is what does a worker's work.
type Core struct {
	Control  *control.Control
	Observer *control.Observer
	// Door returns the handler of the requests that came to one kind of listener.
	Door func(link.Door) (http.Handler, error)
	// Flush waits until all that has been noted is in the audit log.
	Flush func(context.Context) error
}

// New returns one that waits for its first poll.
func New(identity *link.Identity, version string, log *slog.Logger) *Worker {
	w := &Worker{
		Calls: &link.Mux{Log: log}, version: version, run: rand.Text(), log: log, gates: gates{open: map[string]*gate{}},
		enrolled: make(chan struct{}), retired: make(chan struct{}),
	}
	w.Fronts = &Fronts{transport: identity.Transport(), log: log, known: map[string]*front{}, retired: sync.OnceFunc(func() { close(w.retired) })}
	link.Poll.Handle(w.Calls, w.poll)
	w.answerVolumes()
	serveCall(w, link.Refresh, func(ctx context.Context, c *control.Control, _ link.None) (link.None, error) {
		c.Refresh(ctx)
		return link.None{}, nil
	})
	serveCall(w, link.Adopt, func(ctx context.Context, c *control.Control, id string) (link.None, error) {
		leave, err := w.enter(ctx, c, id)
		if err == nil {
			leave()
		}
		return link.None{}, err
	})
	serveCall(w, link.UnderWay, func(_ context.Context, c *control.Control, in link.Request) (bool, error) {
		return c.IsUnderWay(in.Team, in.Principal, in.Key), nil
	})
	serveCall(w, link.Yield, func(ctx context.Context, _ *control.Control, id string) (link.None, error) {
		return link.None{}, w.yield(ctx, id)
	})
	w.answerOversight()
	serveCall(w, link.ExpectUpload, expectUpload)
	return w
}

// serveCall has a worker answer a call that needs its control.
func serveCall[In, Out any](w *Worker, call link.Call[In, Out], answer func(context.Context, *control.Control, In) (Out, error)) {
	call.Handle(w.Calls, func(ctx context.Context, in In) (out Out, _ error) {
		core := w.core.Load()
		if core == nil {
			return out, control.ErrElsewhere
		}
		return answer(ctx, core.Control, in)
	})
}

func (w *Worker) poll(_ context.Context, polling link.Polling) (link.Status, error) {
	w.Fronts.heard(polling)
	if polling.Run == w.run && polling.Retired {
		w.Fronts.retired()
	}
	if polling.Run == w.run && polling.Enrolment != nil {
		w.enrolling.Do(func() {
			w.enrolment, w.Fronts.header = *polling.Enrolment, http.Header{link.WorkerHeader: {polling.Enrolment.Token}}
			close(w.enrolled)
		})
	}
	status := link.Status{Protocol: link.Protocol, Version: w.version, Run: w.run, Enrolled: isClosed(w.enrolled), Draining: w.draining.Load()}
	if core := w.core.Load(); core != nil {
		status.Taking, status.Load = !status.Draining && !isClosed(w.retired), core.Control.Load()
	}
	return status, nil
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// AwaitEnrolment returns when a front has found it.
func (w *Worker) AwaitEnrolment(ctx context.Context) (link.Enrolment, error) {
	select {
	case <-w.enrolled:
		return w.enrolment, nil
	case <-ctx.Done():
		return link.Enrolment{}, ctx.Err()
	}
}

// Retired is closed when the cluster has given up this run.
func (w *Worker) Retired() <-chan struct{} { return w.retired }

// Work takes sandboxes until ctx ends, or returns ErrRetired.
func (w *Worker) Work(ctx context.Context, core Core) error {
	w.core.Store(&core)
	return w.yieldIdle(ctx)
}

// Unready says why it takes no sandboxes, or returns "".
func (w *Worker) Unready() string {
	switch core := w.core.Load(); {
	case w.draining.Load():
		return "draining"
	case !isClosed(w.enrolled):
		return "no front has enrolled it"
	case core == nil:
		return "it is getting the built-in templates"
	case !core.Control.Stats().Ready:
		return "the pools are warming"
	}
	return ""
}
