package control

import (
	"context"
	"encoding/base64"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/caisson-sandbox/caisson/internal/archive"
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
	// VolumeDir is the folder that all workers share, if there is one.
	VolumeDir string
	// Archive has the cassettes.
	Archive *archive.Client
}

// Fronts are a worker's way to the database. What is sealed there is in the clear here.
type Fronts interface {
	Records
	TeamRecords
	TemplateFronts
	Services
	// TakeOn returns a sandbox that a front has given it, and lets it write the row.
	TakeOn(ctx context.Context, id string) (store.Sandbox, error)
	VolumeRecords
	CassetteLender
	// Release stores a sandbox's state, and gives up its row.
	Release(ctx context.Context, record store.Sandbox) error
	// PaceStart counts one against a team's rate.
	PaceStart(ctx context.Context, team string) error
	Standings(ctx context.Context, credentials []string) (map[string]Standing, error)
}

type asWorker struct {
	Worker
	adoptions singleflight.Group
	// drainEnds is nil until its drain starts.
	drainEnds atomic.Pointer[time.Time]
	// unsettled holds a *write for each row that may not be as it should. A sandbox's ID alone is the key of its end or its release.
	unsettled sync.Map
	// loans has each *loan that has not been returned, as a key.
	loans sync.Map

	stop    context.CancelFunc
	stopped sync.WaitGroup
}

func (w *asWorker) isLeaving() bool { return w.drainEnds.Load() != nil }

// isPastDrain reports whether the drain no longer waits for open calls, and so could miss a sandbox that one starts.
func (w *asWorker) isPastDrain() bool { return w.isLeaving() && time.Now().After(*w.drainEnds.Load()) }

type write func(context.Context) error

// errInTurn has a write wait for the next round, and not hold up the others.
var errInTurn = errors.New("another is changing the sandbox")

func (c *Control) isWorker() bool { return c.worker != nil }

// inTheClear is what a worker has in place of a sealed value. It holds no key, and its link is encrypted.
func inTheClear(value []byte) string { return base64.StdEncoding.EncodeToString(value) }

func (c *Control) startWorking() error {
	if _, err := c.node.Recover(node.Inheritance{}); err != nil { // the rows of an earlier run are no longer its own
		return err
	}
	if err := os.RemoveAll(c.loansDir()); err != nil { // nor are its copies
		return err
	}
	var ctx context.Context
	ctx, c.worker.stop = context.WithCancel(context.Background())
	for pause, task := range map[time.Duration]func(context.Context){settleEvery: c.settle, ReviewEvery: c.ReviewCredentials, tendLoansEvery: c.tendLoans} {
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

// Load is what fronts place sandboxes by.
type Load struct {
	node.Stats
	Room  int               `json:"room"`
	Pools []node.PoolStatus `json:"pools"`

	Capabilities node.Capabilities `json:"capabilities"`
	Volumes      bool              `json:"volumes,omitempty"`
}

// Load returns a worker's.
func (c *Control) Load() Load {
	return Load{c.node.Stats(), c.node.Room(), c.node.Pools(), c.node.Capabilities(), c.worker.VolumeDir != ""}
}
