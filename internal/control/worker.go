package control

import (
	"context"
	"encoding/base64"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/caisson-sandbox/caisson/internal/archive"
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
