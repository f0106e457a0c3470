package front

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

var errSilent = fault.New(fault.Unavailable,
	"the sandbox's worker does not answer: call again shortly; if it has died, its running sandboxes are reported lost within 15 seconds, and its paused ones go to another")

// Worker is one run of a worker, as this front knows it.
type Worker struct {
	store.Worker
	front *Front
	// lasting ends when it is retired, and with it all that is open to it.
	lasting context.Context
	end     context.CancelFunc
	access  access

	mu     sync.Mutex // guards the fields below
	status link.Status
	// heard is when it last answered a poll, and is zero after one has failed.
	heard time.Time
	// unreported is set from any sign of life until the database has been told.
	unreported bool
	// alive is when it last gave one.
	alive time.Time
	// placed counts the sandboxes that it has been sent since its status, by template.
	placed map[string]int
}

func (w *Worker) noteStatus(status link.Status) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.status, w.heard, w.unreported = status, time.Now(), true
	clear(w.placed)
}

func (w *Worker) noteAlive() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unreported, w.alive = true, time.Now()
}

// silence is by this front's clock, which a change to the database's leaves alone.
func (w *Worker) silence() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Since(w.alive)
}

// shun keeps new work from it until its next status.
func (w *Worker) shun() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.heard = time.Time{}
}

// Status returns its last, and whether that is recent.
func (w *Worker) Status() (_ link.Status, answering bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.status, time.Since(w.heard) < pollPatience+pollEvery
}

// until returns a context that also ends when the worker is retired.
func (w *Worker) until(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(w.lasting, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// Send implements link.Sender.
func (w *Worker) Send(ctx context.Context, name string, body []byte) ([]byte, error) {
	ctx, done := w.until(ctx)
	defer done()
	reply, err := link.Post(ctx, w.front.transport, w.Address, name, nil, body)
	if _, answered := errors.AsType[*link.Answer](err); err != nil && !answered {
		return nil, errors.Join(errSilent, err)
	}
	return reply, err
}

// reply is one worker's answer to a call that all were asked.
type reply[Out any] struct {
	worker *Worker
	out    Out
	err    error
}

// askAll calls every worker that answers polls, at once.
func askAll[In, Out any](ctx context.Context, f *Front, call link.Call[In, Out], in In) []reply[Out] {
	answering := slices.DeleteFunc(f.Workers(), func(w *Worker) bool {
		_, answering := w.Status()
		return !answering
	})
	return askEach(ctx, answering, call, func(*Worker) In { return in })
}

// askEach calls some workers at once.
func askEach[In, Out any](ctx context.Context, workers []*Worker, call link.Call[In, Out], in func(*Worker) In) []reply[Out] {
	replies := make([]reply[Out], len(workers))
	var asking sync.WaitGroup
	for i, w := range workers {
		asking.Go(func() {
			out, err := call.Do(ctx, w, in(w))
			replies[i] = reply[Out]{w, out, err}
		})
	}
	asking.Wait()
	return replies
}
