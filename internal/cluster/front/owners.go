package front

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// generation is how many owners are remembered, at least.
const generation = 100_000

var (
	// errNotLive is for a sandbox that no worker is needed to answer for.
	errNotLive = errors.New("the sandbox has ended, is another team's, or never was")
	// errAgain is for a choice that a race has spoilt.
	errAgain = errors.New("look again")
)

type owner struct {
	worker *Worker
	team   string
}

// owners remembers where sandboxes were. It may be wrong, and a worker then says so.
type owners struct {
	mu           sync.Mutex // guards the fields below
	newer, older map[string]owner
}

func (o *owners) note(id string, at owner) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.newer == nil || len(o.newer) >= generation {
		o.newer, o.older = map[string]owner{}, o.newer
	}
	o.newer[id] = at
}

func (o *owners) find(id string) (owner, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	at, known := o.newer[id]
	if !known {
		at, known = o.older[id]
	}
	return at, known && at.worker.lasting.Err() == nil
}

func (o *owners) drop(id string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.newer, id)
	delete(o.older, id)
}

// visit is a request for a sandbox.
type visit struct {
	sandbox string
	// team is the caller's, and is empty for one who has a token and no key.
	team string
	// starts is set if it may resume or copy the sandbox, and anyMemory if that need not be with its memory.
	starts, anyMemory bool
	// anyWorker is set if it cannot, so that one which could not resume it will do.
	anyWorker bool
	// ends is set if it is to end the sandbox, so that any will do even for one that traffic or a move would resume.
	ends bool
}

// ownerOf returns the worker of a sandbox, which it first chooses for one that has none.
func (f *Front) ownerOf(ctx context.Context, v visit) (*Worker, error) {
	if at, known := f.owners.find(v.sandbox); known && !v.starts && (v.team == "" || v.team == at.team) {
		return at.worker, nil
	}
	record, err := f.Store.Sandbox(ctx, v.sandbox)
	if errors.Is(err, store.ErrNotFound) || err == nil && (record.State == store.Ended || v.team != "" && v.team != record.Team) {
		return nil, errNotLive
	}
	if err != nil {
		return nil, err
	}
	var w *Worker
	if record.Epoch <= 0 {
		w, err = f.claim(ctx, record, v)
	} else if w, err = f.worker(ctx, record.Epoch); err == nil && v.starts && record.State == store.Paused {
		err = f.moveIfBetter(ctx, w, record, v)
	}
	if errors.Is(err, store.ErrNotFound) {
		return nil, errAgain
	}
	if err == nil {
		f.owners.note(record.ID, owner{w, record.Team})
	}
	return w, err
}

func (f *Front) wantOf(ctx context.Context, record store.Sandbox, v visit) (want, error) {
	wanted := want{anyMemory: v.anyMemory}
	wanted.Volumes = len(record.Mounts) > 0
	err := f.savedAs(ctx, &wanted, node.SandboxPrefix+record.ID)
	return wanted, err
}

func (f *Front) claim(ctx context.Context, record store.Sandbox, v visit) (*Worker, error) {
	wanted, err := f.wantOf(ctx, record, v)
	if err != nil {
		return nil, err
	}
	w, err := f.place(wanted)
	if isMismatch(err) && (v.ends || v.anyWorker && record.Lifecycle.WakeFor == 0 && !record.Moving) {
		w, err = f.place(want{})
	}
	if err == nil {
		err = w.Grant(ctx, record.Team, 0)
	}
	if err == nil {
		err = f.Store.Claim(ctx, record.ID, w.Worker)
		w.access.held.Delete(record.Team)
	}
	return w, err
}

// moveIfBetter takes a paused sandbox from a worker that could not resume it now. It returns errAgain if it has.
func (f *Front) moveIfBetter(ctx context.Context, w *Worker, record store.Sandbox, v visit) error {
	wanted, err := f.wantOf(ctx, record, v)
	if err != nil {
		return err
	}
	switch own, err := w.bid(wanted); {
	case errors.Is(err, errNoWorker) || err == nil && own.hasRoom: // one that drains gives it up by itself
		return nil
	case err == nil && !f.hasRoom(wanted):
		return nil
	}
	if link.Yield.Send(ctx, w, record.ID) == nil {
		return errAgain
	}
	_, err = w.bid(wanted)
	return err
}

func (f *Front) hasRoom(wanted want) bool {
	return slices.ContainsFunc(f.Workers(), func(w *Worker) bool {
		b, err := w.bid(wanted)
		return err == nil && b.hasRoom
	})
}
