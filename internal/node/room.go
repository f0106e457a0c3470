package node

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// queueTimeout is how long a caller has waited in vain.
type queueTimeout time.Duration

func (queueTimeout) Error() string { return "the wait for a sandbox is over" }

// withRoom runs start when the sandbox has a slot, which it gives back if that fails.
func (s *sandbox) withRoom(ctx context.Context, start func(context.Context) error) error {
	n := s.node
	if err := n.begin(); err != nil {
		return err
	}
	defer n.work.Done()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(n.closing, func() { cancel(errClosed) })()
	var hasRoom atomic.Bool
	if wait := n.config.QueueTimeout; wait > 0 {
		defer time.AfterFunc(wait+n.config.BurstGrace, func() { cancel(queueTimeout(wait + n.config.BurstGrace)) }).Stop()
		defer time.AfterFunc(wait, func() {
			if !hasRoom.Load() || n.starts.waiting() == 0 || n.memory.isLow() {
				cancel(queueTimeout(wait))
			}
		}).Stop()
	}
	s.mu.Lock()
	had, tenant := s.hasSlot, s.spec.Tenant
	s.hasSlot = true
	s.mu.Unlock()
	if had {
		hasRoom.Store(true)
		return start(ctx)
	}
	err := n.room.acquire(ctx, tenant)
	if hasRoom.Store(err == nil); err != nil {
		err = n.explainWait(err, fmt.Sprintf("all %d places for sandboxes are taken; kill or pause one, or raise --max-sandboxes", n.config.MaxSandboxes))
	} else if err = start(ctx); err != nil {
		n.room.release()
	}
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.hasSlot = false
	}
	return err
}

func (n *Node) explainWait(err error, reason string) error {
	if waited, over := errors.AsType[queueTimeout](err); over {
		return fault.New(fault.Busy, "no sandbox was free within %s: %s", time.Duration(waited), reason)
	}
	return err
}

// awaitStart waits until the host can start another machine. Call started after it, once or more.
func (n *Node) awaitStart(ctx context.Context, tenant, tier string) (started func(), _ error) {
	if n.Abilities(tier).Remote {
		return func() {}, nil // it waits for another host, and must not hold up those that start here
	}
	if err := n.starts.acquire(ctx, tenant); err != nil {
		return nil, n.explainWait(err, "more are being asked for than this machine can start")
	}
	for n.memory.isLow() {
		select {
		case <-ctx.Done():
			n.starts.release()
			return nil, n.explainWait(context.Cause(ctx), "the machine is out of memory; kill or pause a sandbox")
		case <-time.After(100 * time.Millisecond):
		}
	}
	return sync.OnceFunc(n.starts.release), nil
}

// Room returns how many more sandboxes could start without a wait. It is negative when callers are waiting.
func (n *Node) Room() int {
	n.room.mu.Lock()
	defer n.room.mu.Unlock()
	return n.room.size - n.room.held - n.room.queued
}
