package control

import (
	"context"
	"encoding/base64"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	settleEvery = 500 * time.Millisecond
	// ReviewEvery is how long a revocation can go unseen by a process that has not been told of it.
	ReviewEvery = 3 * time.Second
)

// Worker describes one run of a worker in a cluster.
type Worker struct {
	Name     string
	Epoch    int64
	TokenKey []byte
	Fronts   Fronts
}

// Fronts are a worker's way to the database. What is sealed there is in the clear here.
type Fronts interface {
	Records
	TeamRecords
	Services
	// TakeOn returns a sandbox that a front has given it, and lets it write the row.
	TakeOn(ctx context.Context, id string) (store.Sandbox, error)
	// Release stores a sandbox's state, and gives up its row.
	Release(ctx context.Context, record store.Sandbox) error
	// PaceStart counts one against a team's rate.
	PaceStart(ctx context.Context, team string) error
	Standings(ctx context.Context, credentials []string) (map[string]Standing, error)
}

type asWorker struct {
	Worker
	adoptions singleflight.Group
	leaving   atomic.Bool
	// unsettled holds a *write for each row that may not be as it should, by its sandbox's ID.
	unsettled sync.Map

	stop    context.CancelFunc
	stopped sync.WaitGroup
}

type write func(context.Context) error

func (c *Control) isWorker() bool { return c.worker != nil }

// inTheClear is what a worker has in place of a sealed value. It holds no key, and its link is encrypted.
func inTheClear(value []byte) string { return base64.StdEncoding.EncodeToString(value) }

func (c *Control) startWorking() error {
	if _, err := c.node.Recover(node.Inheritance{}); err != nil { // the rows of an earlier run are no longer its own
		return err
	}
	var ctx context.Context
	ctx, c.worker.stop = context.WithCancel(context.Background())
	for pause, task := range map[time.Duration]func(context.Context){settleEvery: c.settle, ReviewEvery: c.ReviewCredentials} {
		c.worker.stopped.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case <-time.After(pause):
					task(ctx)
				}
			}
		})
	}
	return nil
}

func (c *Control) stopWorking() {
	if c.isWorker() && c.worker.stop != nil {
		c.worker.stop()
		c.worker.stopped.Wait()
	}
}

// settleLater has a worker repeat a write that has failed for an outage, in place of any other of that key.
func (c *Control) settleLater(key string, failure error, again write) {
	if c.isWorker() && fault.Is(failure, fault.Unavailable) {
		c.worker.unsettled.Store(key, &again)
	}
}

func (c *Control) settle(ctx context.Context) {
	for key, again := range c.worker.unsettled.Range {
		if err := (*again.(*write))(ctx); fault.Is(err, fault.Unavailable) || ctx.Err() != nil {
			return
		}
		c.worker.unsettled.CompareAndDelete(key, again)
	}
}

// IsSettled reports whether every row of a worker's is as it should be.
func (c *Control) IsSettled() bool {
	for range c.worker.unsettled.Range {
		return false
	}
	return true
}

// settlingRecords bring a row back into step with its entry after a write that may or may not have been made.
type settlingRecords struct {
	Fronts
	control *Control
}

func (r settlingRecords) SetState(ctx context.Context, record store.Sandbox) error {
	return r.orLater(record.ID, r.Fronts.SetState(ctx, record))
}

func (r settlingRecords) SetDeadline(ctx context.Context, id string, epoch int64, deadline time.Time) error {
	return r.orLater(id, r.Fronts.SetDeadline(ctx, id, epoch, deadline))
}

func (r settlingRecords) orLater(id string, err error) error {
	found, live := r.control.live.Load(id)
	if !live {
		return err
	}
	e := found.(*entry)
	r.control.settleLater(id, err, func(ctx context.Context) error {
		e.turn.Lock() // or it could undo the confirmation of a resume that is under way
		defer e.turn.Unlock()
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.left.Load() || e.record.State == store.Ended {
			return nil
		}
		return r.Fronts.SetState(ctx, e.record)
	})
	return err
}

// Load is what fronts place sandboxes by.
type Load struct {
	node.Stats
	Room  int               `json:"room"`
	Pools []node.PoolStatus `json:"pools"`

	Capabilities node.Capabilities `json:"capabilities"`
}

// Load returns a worker's.
func (c *Control) Load() Load {
	return Load{c.node.Stats(), c.node.Room(), c.node.Pools(), c.node.Capabilities()}
}
