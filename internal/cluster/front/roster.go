package front

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	discoverEvery = 2 * time.Second
	pollEvery     = time.Second
	pollPatience  = 3 * time.Second
	// deadAfter is how long no front may have heard from a worker. With a round on either side, it is within 15 seconds.
	deadAfter = 10 * time.Second
)

// roster is the workers that the database lists, and the addresses that are polled.
type roster struct {
	mu      sync.Mutex // guards the fields below
	workers map[int64]*Worker
	// found has the names of the addresses that Kubernetes lists.
	found  map[string]string
	polled map[string]context.CancelFunc
	// unpolled counts the addresses that have yet to be tried.
	unpolled int
	whole    bool
	// read is when the database last answered, and steadySince since when it has without a gap.
	read, steadySince time.Time
}

// isWhole is true for good once every worker has been polled.
func (r *roster) isWhole() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.whole = r.whole || r.found != nil && !r.read.IsZero() && r.unpolled == 0
	return r.whole
}

// Workers returns all that have not been retired, oldest first.
func (f *Front) Workers() []*Worker {
	f.roster.mu.Lock()
	defer f.roster.mu.Unlock()
	return slices.SortedFunc(maps.Values(f.roster.workers), func(a, b *Worker) int { return cmp.Compare(a.Epoch, b.Epoch) })
}

// worker returns the run of an epoch, or store.ErrNotFound if it has been retired.
func (f *Front) worker(ctx context.Context, epoch int64) (*Worker, error) {
	f.roster.mu.Lock()
	w := f.roster.workers[epoch]
	f.roster.mu.Unlock()
	if w != nil {
		return w, nil
	}
	row, err := f.Store.Worker(ctx, epoch)
	if err != nil {
		return nil, err
	}
	return f.learn(row), nil
}

func (f *Front) learn(row store.Worker) *Worker {
	f.roster.mu.Lock()
	defer f.roster.mu.Unlock()
	if f.roster.workers[row.Epoch] == nil {
		w := &Worker{Worker: row, front: f, placed: map[string]int{}}
		w.lasting, w.end = context.WithCancel(context.Background())
		f.roster.workers[row.Epoch] = w
	}
	return f.roster.workers[row.Epoch]
}

func (f *Front) forget(w *Worker) {
	f.roster.mu.Lock()
	defer f.roster.mu.Unlock()
	if w.end(); f.roster.workers[w.Epoch] == w {
		delete(f.roster.workers, w.Epoch)
	}
}

// discover keeps the last list if Kubernetes is away. Workers that are enrolled are polled whatever it says.
func (f *Front) discover(ctx context.Context) error {
	listed, err := f.Discover(ctx)
	f.roster.mu.Lock()
	defer f.roster.mu.Unlock()
	if err == nil || f.roster.found == nil {
		f.roster.found = map[string]string{}
		for name, address := range listed {
			f.roster.found[address] = name
		}
	}
	f.pollAllLocked()
	return err
}

func (f *Front) pollAllLocked() {
	r, wanted := &f.roster, map[string]bool{}
	for address := range r.found {
		wanted[address] = true
	}
	for _, w := range r.workers {
		wanted[w.Address] = true
	}
	for address, stop := range r.polled {
		if !wanted[address] {
			stop()
			delete(r.polled, address)
		}
	}
	for address := range wanted {
		if r.polled[address] == nil {
			r.polled[address] = f.startPolling(address)
			r.unpolled++
		}
	}
}

// keepRoster tells the database whom this front has heard, and retires those whom none has.
func (f *Front) keepRoster(ctx context.Context) error {
	began, before, heard := time.Now(), f.Workers(), []int64{}
	for _, w := range before {
		w.mu.Lock()
		if w.unreported {
			heard, w.unreported = append(heard, w.Epoch), false
		}
		w.mu.Unlock()
	}
	rows, err := f.Store.Workers(ctx, heard)
	if err != nil {
		f.roster.mu.Lock()
		defer f.roster.mu.Unlock()
		f.roster.steadySince = time.Time{}
		return err
	}
	listed := map[int64]*Worker{}
	for _, row := range rows {
		listed[row.Epoch] = f.learn(row)
	}
	for _, w := range before {
		if listed[w.Epoch] == nil {
			f.forget(w)
		}
	}
	r := &f.roster
	r.mu.Lock()
	// Silence means nothing over a time in which this front or the database could not have noted a word.
	if r.steadySince.IsZero() || time.Since(r.read) > deadAfter/2 {
		r.steadySince = began
	}
	r.read = time.Now()
	steady := time.Since(r.steadySince) >= deadAfter
	f.pollAllLocked()
	r.mu.Unlock()
	for _, row := range rows {
		if steady && row.Unseen >= deadAfter && listed[row.Epoch].silence() >= deadAfter {
			err = errors.Join(err, f.retire(ctx, listed[row.Epoch], deadAfter, "worker.lost"))
		}
	}
	return err
}

// retire gives up a worker that has been unseen for so long, unless another front has seen it or done so.
func (f *Front) retire(ctx context.Context, w *Worker, unseen time.Duration, action string) error {
	lost, err := f.Store.RetireWorker(context.WithoutCancel(ctx), w.Worker, unseen, string(node.WorkerLost))
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err == nil {
		f.Log.Info("a worker has gone", "worker", w.Name, "epoch", w.Epoch, "how", action, "sandboxes_lost", len(lost))
		f.control.NoteWorker(action, w.Worker, lost)
		f.forget(w)
	}
	return err
}

// Stats implements control.Workers.
func (f *Front) Stats() (sum node.Stats) {
	sum.Warm = true
	for _, w := range f.Workers() {
		status, answering := w.Status()
		of := status.Load.Stats
		sum.Running, sum.Hibernating, sum.Queued = sum.Running+of.Running, sum.Hibernating+of.Hibernating, sum.Queued+of.Queued
		sum.PoolHits, sum.PoolMisses = sum.PoolHits+of.PoolHits, sum.PoolMisses+of.PoolMisses
		if answering && status.Taking {
			sum.Capacity, sum.Pooled = sum.Capacity+of.Capacity, sum.Pooled+of.Pooled
			sum.Ready, sum.Warm = sum.Ready || of.Ready, sum.Warm && of.Warm
		}
	}
	sum.Warm = sum.Warm && sum.Ready
	return sum
}

// Pools implements control.Workers. Those of one shape are added up.
func (f *Front) Pools() []node.PoolStatus {
	sums := []node.PoolStatus{}
	for _, w := range f.Workers() {
		status, _ := w.Status()
		for _, pool := range status.Load.Pools {
			i := slices.IndexFunc(sums, func(p node.PoolStatus) bool {
				return p.Template == pool.Template && p.Version == pool.Version && p.Profile == pool.Profile && p.Tier == pool.Tier
			})
			if i < 0 {
				sums = append(sums, pool)
				continue
			}
			sum := &sums[i]
			sum.Ready, sum.Size, sum.Preparing, sum.Failed = sum.Ready+pool.Ready, sum.Size+pool.Size, sum.Preparing || pool.Preparing, sum.Failed || pool.Failed
			if pool.LastUsed.After(sum.LastUsed) {
				sum.LastUsed = pool.LastUsed
			}
		}
	}
	return sums
}
