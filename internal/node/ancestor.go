package node

import (
	"context"
	"os"
	"sync"
	"sync/atomic"

	"github.com/caisson-sandbox/caisson/internal/snapshot"
)

// ancestor is a snapshot that machines were started from, and that theirs are
// stored as a difference from. One that is not in the store is put there when
// first needed, since most machines are never saved. Nil is none.
type ancestor struct {
	users atomic.Int64

	// warm is a template's folder in the cache.
	warm string
	// older, for a fork, is the nearest ancestor of its original that is no fork.
	older *ancestor

	mu       sync.Mutex // guards the fields below
	snapshot *snapshot.Snapshot
	// forked is the folder of a fork. It goes with its last user, or once it is stored and no copy is still to start.
	forked  string
	copying bool
}

func (a *ancestor) retain() *ancestor {
	if a != nil {
		a.users.Add(1)
	}
	return a
}

func (a *ancestor) release() {
	if a == nil || a.users.Add(-1) > 0 {
		return
	}
	if a.forked != "" {
		_ = os.RemoveAll(a.forked) // the node's next run does
	}
	a.snapshot.Release()
	a.older.release()
}

// stored returns nil if it cannot, which costs only space.
func (a *ancestor) stored(n *Node) *snapshot.Snapshot {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.snapshot != nil:
	case a.forked != "":
		a.snapshot, _ = n.snapshots.Write(context.Background(), snapshot.Contents{Dir: a.forked, Parent: a.older.stored(n)})
		a.tidyLocked()
	case a.warm != "":
		a.snapshot, _ = n.snapshots.Adopt(context.Background(), a.warm)
	}
	return a.snapshot
}

func (a *ancestor) tidyLocked() {
	if a.forked != "" && a.snapshot != nil && !a.copying {
		_ = os.RemoveAll(a.forked) // release tries again
	}
}

func (a *ancestor) doneCopying() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.copying = false
	a.tidyLocked()
}

// forkOf returns the ancestor of a machine's copies. It holds no other fork, or a chain of forks would keep every link.
func forkOf(m *machine, dir string) *ancestor {
	older := m.heldAncestor()
	if older != nil && older.forked != "" {
		defer older.release()
		older = older.older.retain()
	}
	return (&ancestor{forked: dir, copying: true, older: older}).retain()
}

// template returns the warm snapshot that the line began with, if it is known.
func (a *ancestor) template() string {
	for ; a != nil; a = a.older {
		if a.warm != "" {
			return a.warm
		}
	}
	return ""
}

// heldAncestor returns the machine's, which the caller releases.
func (m *machine) heldAncestor() *ancestor {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ancestor.retain()
}

// replaceAncestor takes over the caller's hold on next.
func (m *machine) replaceAncestor(next *ancestor) {
	m.mu.Lock()
	if next == nil || m.state == running {
		m.ancestor, next = next, m.ancestor
	}
	m.mu.Unlock()
	next.release()
}
