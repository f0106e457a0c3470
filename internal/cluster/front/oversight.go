package front

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// askPatience is how long a worker has to tell what it has in memory.
	askPatience = 5 * time.Second
	// orphanGrace leaves a team's removal the time to end its sandboxes by itself.
	orphanGrace = 10 * time.Second
)

// hasFailed is false for a worker that has been retired meanwhile, since all that was in its memory has ended with it.
func (r reply[Out]) hasFailed() bool { return r.err != nil && r.worker.lasting.Err() == nil }

// serving returns the workers that have ever had work of a team's.
func (f *Front) serving(ctx context.Context, team string) (workers []*Worker, _ error) {
	epochs, err := f.Store.Granted(ctx, team, itsTeam)
	for _, epoch := range epochs {
		switch w, err := f.worker(ctx, epoch); {
		case err == nil:
			workers = append(workers, w)
		case !errors.Is(err, store.ErrNotFound):
			return nil, err
		}
	}
	return workers, err
}

// askLast calls the worker that has a sandbox, or was the last to. If that has gone, the result is zero.
func askLast[In, Out any](ctx context.Context, f *Front, of store.Sandbox, call link.Call[In, Out], in In) (out Out, _ error) {
	w, err := f.worker(ctx, max(of.Epoch, -of.Epoch))
	if errors.Is(err, store.ErrNotFound) {
		return out, nil
	}
	if err != nil {
		return out, err
	}
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	return call.Do(ctx, w, in)
}

// tellOwner makes a call that needs a sandbox's worker, and waits for one as a request does. It must be safe to repeat.
func tellOwner[In any](ctx context.Context, f *Front, v visit, call link.Call[In, link.None], in In) error {
	for began := time.Now(); ; {
		w, err := f.ownerOf(ctx, v)
		if err == nil {
			err = call.Send(ctx, w, in)
		}
		if errors.Is(err, errAgain) || errors.Is(err, control.ErrElsewhere) {
			err = errNoWorker
		}
		if !errors.Is(err, errSilent) && !errors.Is(err, errNoWorker) {
			return err
		}
		if f.owners.drop(v.sandbox); time.Since(began) > findPatience {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Glances implements control.Oversight. A sandbox that no worker has is known to use nothing.
func (f *Front) Glances(ctx context.Context, of []store.Sandbox, measure bool) (glances map[string]control.Glance, failure error) {
	glances = map[string]control.Glance{}
	held := map[*Worker][]string{}
	for _, record := range of {
		var w *Worker
		err := store.ErrNotFound
		if record.Epoch > 0 {
			w, err = f.worker(ctx, record.Epoch)
		}
		switch {
		case err == nil:
			held[w] = append(held[w], record.ID)
		case errors.Is(err, store.ErrNotFound):
			glances[record.ID] = control.Glance{}
		default:
			return glances, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	glancing := func(w *Worker) link.Glancing {
		return link.Glancing{Team: of[0].Team, Sandboxes: held[w], Measure: measure}
	}
	for _, reply := range askEach(ctx, slices.Collect(maps.Keys(held)), link.Glances, glancing) {
		if reply.hasFailed() {
			failure = reply.err
			continue
		}
		for _, id := range held[reply.worker] { // so that none speaks for another's
			glances[id] = reply.out[id]
		}
	}
	return glances, failure
}

// KeptOutput implements control.Oversight.
func (f *Front) KeptOutput(ctx context.Context, of store.Sandbox, after int64) (control.RecentOutput, error) {
	return askLast(ctx, f, of, link.KeptOutput, link.OutputAfter{Team: of.Team, Sandbox: of.ID, Revision: after})
}

// FlushTrace implements control.Oversight.
func (f *Front) FlushTrace(ctx context.Context, of store.Sandbox) error {
	_, err := askLast(ctx, f, of, link.FlushTrace, of.ID)
	return err
}

// JudgeFindings implements control.Oversight.
func (f *Front) JudgeFindings(ctx context.Context, found control.Findings) error {
	ctx, cancel := context.WithTimeout(ctx, findPatience)
	defer cancel()
	return tellOwner(ctx, f, visit{sandbox: found.Sandbox, team: found.Team, anyWorker: true}, link.Judge, found)
}

// Kill implements control.Oversight. One that has ended is no error.
func (f *Front) Kill(ctx context.Context, by control.Principal, id string) error {
	err := tellOwner(ctx, f, visit{sandbox: id, team: by.Team, anyWorker: true}, link.Kill, link.Of[control.Caller]{Sandbox: id, Value: *by.Caller()})
	if errors.Is(err, errNotLive) || fault.Is(err, fault.NotFound) {
		return nil
	}
	return err
}

// endOrphans ends what a removal has missed, because its front died or a worker was not told in time.
func (f *Front) endOrphans(ctx context.Context) error {
	orphans, err := f.Store.Orphans(ctx, orphanGrace, adoptions)
	for _, record := range orphans {
		err = errors.Join(err, f.Kill(ctx, control.Principal{Team: record.Team, Name: "team-removal", Role: control.Admin}, record.ID))
	}
	return err
}

// Refresh implements control.Oversight.
func (f *Front) Refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), refreshPatience)
	defer cancel()
	askAll(ctx, f, link.Refresh, link.None{})
}

// SaveUse implements control.Oversight. With no team, it asks every worker.
func (f *Front) SaveUse(ctx context.Context, team string) {
	ctx, cancel := context.WithTimeout(ctx, refreshPatience)
	defer cancel()
	workers := f.Workers()
	if team != "" {
		workers, _ = f.serving(ctx, team) // the caller's own query says that the database is away
	}
	askEach(ctx, workers, link.SaveUse, func(*Worker) link.None { return link.None{} })
}
