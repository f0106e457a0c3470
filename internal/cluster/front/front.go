// Package front is a front's end of the cluster: it finds workers and gives up those that die, places sandboxes,
// passes requests on, and answers workers' calls.
//
// It keeps nothing that another front would miss. A worker is taken to be breakable, so each of its calls is checked.
package front

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/cluster/pods"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// Config describes a front.
type Config struct {
	Store     *store.Store
	Audit     *audit.Postgres
	Catalogue *archive.Catalogue
	Identity  *link.Identity
	// Address is where workers can call it.
	Address string
	// Key makes workers' tokens. Every front has the same.
	Key []byte
	// Discover returns the addresses of the workers, by name.
	Discover func(context.Context) (map[string]string, error)
	// Pods is nil without the pod tier.
	Pods *pods.Namespace
	Log  *slog.Logger
}

// Front is one.
type Front struct {
	Config
	control   *control.Control
	transport *http.Transport
	calls     *link.Mux

	roster roster
	owners owners
	// reserving holds a channel for each team, with a place for each reservation that may be at the database.
	reserving sync.Map
	// shelves says who may have each kind of name in the archive, by its prefix.
	shelves map[string]shelf

	// paused is the count that the database last gave.
	paused  atomic.Int64
	leaving atomic.Bool
	closing context.Context
	close   context.CancelFunc
	work    sync.WaitGroup
}

// New returns one that does nothing until it is started.
func New(config Config) *Front {
	f := &Front{Config: config, transport: config.Identity.Transport(), calls: &link.Mux{Log: config.Log}, shelves: map[string]shelf{}}
	f.roster.workers, f.roster.polled = map[int64]*Worker{}, map[string]context.CancelFunc{}
	f.closing, f.close = context.WithCancel(context.Background())
	return f
}

// Start begins to poll workers. Call it before any handler serves.
func (f *Front) Start(c *control.Control) {
	f.control = c
	f.answerRecords()
	f.answerTeams()
	f.answerArchive()
	f.answerBuiltIns()
	f.answerTemplates()
	f.answerAudit()
	f.answerServices()
	f.answerVolumes()
	f.answerCassettes()
	f.every(discoverEvery, "finding workers", f.discover)
	f.every(pollEvery, "keeping the roster", f.keepRoster)
	f.every(control.CountChangesEvery, "looking for changes to teams and secrets", c.CountChanges)
	f.startJanitor()
	f.keepPods()
}

// Leave has workers prefer other fronts.
func (f *Front) Leave() { f.leaving.Store(true) }

// Unready says why it should get no requests, or returns "". An outage is no reason: callers are to be told of that.
func (f *Front) Unready() string {
	switch {
	case f.leaving.Load():
		return "shutting down"
	case !f.roster.isWhole():
		return "it has yet to poll the workers"
	}
	return ""
}

// Close stops its work.
func (f *Front) Close() {
	f.close()
	f.work.Wait()
	f.transport.CloseIdleConnections()
}

// every runs a task now, and again after each pause. Only the first of a run of failures is logged.
func (f *Front) every(pause time.Duration, what string, task func(context.Context) error) {
	f.work.Go(func() { f.repeat(f.closing, pause, f.Log.With("task", what), task) })
}

func (f *Front) repeat(ctx context.Context, pause time.Duration, log *slog.Logger, task func(context.Context) error) {
	failing := false
	for {
		err := task(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && !failing:
			log.Warn("a task is failing", "error", err)
		case err == nil && failing:
			log.Info("a task works again")
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}
