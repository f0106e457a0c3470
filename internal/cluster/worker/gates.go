package worker

import (
	"context"
	"sync"
)

// gates count the requests that are open on each sandbox, and hold new ones back while it is handed over.
type gates struct {
	mu   sync.Mutex // guards open, and all that is in it
	open map[string]*gate
}

type gate struct {
	requests int
	// shut is set during a handover, and closed after it.
	shut chan struct{}
}

func (g *gates) enter(ctx context.Context, id string) (leave func(), _ error) {
	for {
		g.mu.Lock()
		at := g.findLocked(id)
		shut := at.shut
		if shut == nil {
			at.requests++
		}
		g.mu.Unlock()
		if shut == nil {
			return func() { g.change(id, func() { at.requests-- }) }, nil
		}
		select {
		case <-shut:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// shut fails if another has shut it, or if a request is open and it is not forced.
func (g *gates) shut(id string, force bool) (reopen func(), ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	at := g.findLocked(id)
	if at.shut != nil || at.requests > 0 && !force {
		return nil, false
	}
	at.shut = make(chan struct{})
	return func() {
		g.change(id, func() {
			close(at.shut)
			at.shut = nil
		})
	}, true
}

func (g *gates) isEmpty() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.open) == 0
}

func (g *gates) findLocked(id string) *gate {
	if g.open[id] == nil {
		g.open[id] = new(gate)
	}
	return g.open[id]
}

// change keeps only the gates that are in use.
func (g *gates) change(id string, change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if change(); *g.open[id] == (gate{}) {
		delete(g.open, id)
	}
}
