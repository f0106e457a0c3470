package node

import (
	"container/list"
	"context"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// maxWaiting is how many calls of one tenant may queue.
const maxWaiting = 2048

// fairQueue is a semaphore that serves tenants in turn, and each tenant's
// callers in order, so that one's burst does not make the others wait for all of it.
type fairQueue struct {
	mu       sync.Mutex
	size     int
	held     int
	queued   int
	turns    list.List // of *tenantQueue; each has a waiter
	byTenant map[string]*list.Element
}

type tenantQueue struct {
	tenant  string
	waiters list.List // of chan struct{}
}

func newFairQueue(size int) *fairQueue {
	return &fairQueue{size: size, byTenant: map[string]*list.Element{}}
}

// acquire takes a slot, or returns the cause of ctx.
func (q *fairQueue) acquire(ctx context.Context, tenant string) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.held < q.size {
		q.held++
		return nil
	}
	if q.byTenant[tenant] == nil {
		q.byTenant[tenant] = q.turns.PushBack(&tenantQueue{tenant: tenant})
	}
	turn := q.byTenant[tenant]
	waiters := &turn.Value.(*tenantQueue).waiters
	if waiters.Len() >= maxWaiting {
		return fault.New(fault.Busy, "%d calls of this key are already waiting for a sandbox", maxWaiting)
	}
	granted := make(chan struct{})
	waiter := waiters.PushBack(granted)
	q.queued++

	q.mu.Unlock()
	select {
	case <-granted:
	case <-ctx.Done():
	}
	q.mu.Lock()
	select {
	case <-granted:
		return nil
	default:
		q.dequeue(turn, waiter)
		return context.Cause(ctx)
	}
}

// force takes a slot even past the size, for a sandbox that already exists.
func (q *fairQueue) force() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.held++
}

func (q *fairQueue) release() {
	q.mu.Lock()
	defer q.mu.Unlock()
	turn := q.turns.Front()
	if turn == nil || q.held > q.size {
		q.held--
		return
	}
	q.turns.MoveToBack(turn)
	waiter := turn.Value.(*tenantQueue).waiters.Front()
	close(waiter.Value.(chan struct{}))
	q.dequeue(turn, waiter)
}

func (q *fairQueue) dequeue(turn, waiter *list.Element) {
	tenant := turn.Value.(*tenantQueue)
	tenant.waiters.Remove(waiter)
	q.queued--
	if tenant.waiters.Len() == 0 {
		q.turns.Remove(turn)
		delete(q.byTenant, tenant.tenant)
	}
}

func (q *fairQueue) waiting() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.queued
}

func (q *fairQueue) idle() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.held == 0
}
