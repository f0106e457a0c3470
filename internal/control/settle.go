package control

import (
	"context"
	"errors"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

type write func(context.Context) error

// errInTurn has a write wait for the next round, and not hold up the others.
var errInTurn = errors.New("another is changing the sandbox")

// settleLater has a worker repeat a write that has failed for an outage, in place of any other of that key.
func (c *Control) settleLater(key string, failure error, again write) {
	if c.isWorker() && fault.Is(failure, fault.Unavailable) {
		c.worker.unsettled.Store(key, &again)
	}
}

func (c *Control) settle(ctx context.Context) {
	for key, again := range c.worker.unsettled.Range {
		switch err := (*again.(*write))(ctx); {
		case fault.Is(err, fault.Unavailable) || ctx.Err() != nil:
			return
		case !errors.Is(err, errInTurn):
			c.worker.unsettled.CompareAndDelete(key, again)
		}
	}
}

// IsSettled reports whether every row and cassette of a worker's is as it should be.
func (c *Control) IsSettled() bool {
	for range c.worker.unsettled.Range {
		return false
	}
	return !c.owesCassettes()
}

// settlingRecords bring a row back into step with its entry after a write that may or may not have been made.
type settlingRecords struct {
	Fronts
	control *Control
}

// The parts of a row. Each, with a sandbox's ID after it, is a key of unsettled.
const (
	itsState   = "state "
	itsNetwork = "network "
	itsHolders = "holders "
)

func (r settlingRecords) SetState(ctx context.Context, record store.Sandbox) error {
	return r.orLater(itsState, record.ID, r.Fronts.SetState(ctx, record))
}

func (r settlingRecords) SetDeadline(ctx context.Context, id string, epoch int64, deadline time.Time) error {
	return r.orLater(itsState, id, r.Fronts.SetDeadline(ctx, id, epoch, deadline))
}

func (r settlingRecords) SetNetwork(ctx context.Context, id string, epoch int64, network string) error {
	return r.orLater(itsNetwork, id, r.Fronts.SetNetwork(ctx, id, epoch, network))
}

func (r settlingRecords) SetHolders(ctx context.Context, id string, epoch int64, holders []string) error {
	return r.orLater(itsHolders, id, r.Fronts.SetHolders(ctx, id, epoch, holders))
}

func (r settlingRecords) orLater(part, id string, err error) error {
	found, live := r.control.live.Load(id)
	if !live {
		return err
	}
	e := found.(*entry)
	r.control.settleLater(part+id, err, func(ctx context.Context) error {
		if !e.turn.TryLock() { // without it, this could undo the confirmation of a resume that is under way
			return errInTurn
		}
		defer e.turn.Unlock()
		e.mu.Lock()
		defer e.mu.Unlock()
		switch {
		case e.left.Load() || e.record.State == store.Ended:
			return nil
		case part == itsNetwork:
			return r.Fronts.SetNetwork(ctx, id, r.control.epoch, e.record.Network)
		case part == itsHolders:
			return r.Fronts.SetHolders(ctx, id, r.control.epoch, e.record.Holders)
		}
		return r.Fronts.SetState(ctx, e.record)
	})
	return err
}

// owesWrites reports whether a sandbox's row may be wrong in a part that its release would not put right.
func (c *Control) owesWrites(id string) bool {
	_, network := c.worker.unsettled.Load(itsNetwork + id)
	_, holders := c.worker.unsettled.Load(itsHolders + id)
	return network || holders
}
