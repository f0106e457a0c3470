package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
)

const (
	// keepPaused is how long a worker remembers a paused sandbox, whose pages it may still have.
	keepPaused = 5 * time.Minute
	drainTick  = 50 * time.Millisecond
	// retryMove is how long a sandbox that could not be saved runs on before the next try.
	retryMove = 2 * time.Second
	// linger lets every front poll once more, and so stop sending.
	linger = 1500 * time.Millisecond
)

// yield gives up a sandbox that is paused, and on which no request is open.
func (w *Worker) yield(ctx context.Context, id string) error {
	reopen, ok := w.gates.shut(id, false)
	if !ok {
		return control.ErrStays
	}
	defer reopen()
	c := w.core.Load().Control
	if err := c.Adopt(ctx, id); err != nil { // its row may be this worker's, and not yet have been used
		return err
	}
	return c.HandOver(ctx, id, control.IfPaused)
}

func (w *Worker) yieldIdle(ctx context.Context) error {
	for ticks := time.Tick(keepPaused / 5); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-w.retired:
			return ErrRetired
		case <-ticks:
		}
		_, idle := w.core.Load().Control.Holdings(keepPaused)
		for _, id := range idle {
			if ctx.Err() == nil {
				_ = w.yield(ctx, id) // the next round tries again
			}
		}
	}
}

// Drain moves every sandbox to other workers. Each goes when no request is open on it, or else after
// the timeout. It does not give up on one that cannot be saved for an outage: that runs on until the process is killed.
func (w *Worker) Drain(timeout time.Duration) error {
	core, deadline := w.core.Load(), time.Now().Add(timeout)
	w.draining.Store(true)
	core.Control.StopAdopting(deadline)
	var moving sync.Map
	slots := make(chan struct{}, runtime.NumCPU()+1)
	for ticks := time.Tick(drainTick); ; {
		// In this order, since a request that ends may have made a sandbox.
		quiet := w.gates.isEmpty() && core.Control.Builds() == 0 || time.Now().After(deadline)
		held, _ := core.Control.Holdings(keepPaused)
		if quiet && len(held) == 0 && len(slots) == 0 && core.Control.IsSettled() {
			ctx, cancel := context.WithTimeout(context.Background(), flushPatience)
			err := core.Flush(ctx) // closing would give up on the records that an outage has held back
			if cancel(); err == nil {
				return nil
			}
		}
		for _, id := range held {
			if _, started := moving.LoadOrStore(id, nil); !started {
				go func() {
					defer moving.Delete(id)
					w.move(id, deadline, slots)
				}()
			}
		}
		select {
		case <-w.retired:
			return ErrRetired
		case <-ticks:
		}
	}
}

// move is one try.
func (w *Worker) move(id string, deadline time.Time, slots chan struct{}) {
	slots <- struct{}{}
	late, which := time.Now().After(deadline), control.IfMovable
	if late {
		which = control.Regardless
	}
	var err error
	if reopen, ok := w.gates.shut(id, late); ok {
		err = w.core.Load().Control.HandOver(context.Background(), id, which)
		reopen()
	}
	if <-slots; err != nil && !errors.Is(err, control.ErrStays) {
		w.log.Error("could not move a sandbox", "sandbox", id, "error", err)
		time.Sleep(retryMove)
	}
}

// Leave tells the cluster that this run is over, once its control has closed and its records are written.
func (w *Worker) Leave() error {
	if isClosed(w.retired) {
		return nil
	}
	if err := link.Leave.Send(context.Background(), w.Fronts, link.None{}); err != nil && !isClosed(w.retired) {
		return fmt.Errorf("leaving the cluster: %w", err)
	}
	time.Sleep(linger)
	return nil
}
