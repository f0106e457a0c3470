package worker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	// callPatience outlasts a front's own wait for the database, so that its answer says which is away.
	callPatience = 7 * time.Second
	// quietFront is how long a front may go without polling before others are tried first, and forgottenFront before it is dropped.
	quietFront, forgottenFront = 2500 * time.Millisecond, time.Minute
	maxTries                   = 3
)

var (
	errNoFront     = fault.New(fault.Unavailable, "the sandbox's worker cannot reach any front, and so not the database: call again shortly")
	errFrontFailed = fault.New(fault.Unavailable, "no front could do what the sandbox's worker asked, and their logs say why: call again shortly")
)

// Fronts sends a worker's calls to the fronts that poll it.
type Fronts struct {
	transport *http.Transport
	log       *slog.Logger
	header    http.Header
	// retired is called when a front says that the cluster has given up this run.
	retired func()
	// revision counts the writes that have been sent.
	revision atomic.Int64

	mu    sync.Mutex // guards the fields below, and each front's
	known map[string]*front
}

type front struct {
	address string
	polled  time.Time
	// shunned is set from a failure until its next poll, and while it is leaving.
	shunned bool
	// rank is random, so that workers spread over the fronts, and each keeps to warm connections.
	rank int
}

func (f *Fronts) heard(polling link.Polling) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.known[polling.Front] == nil {
		f.known[polling.Front] = &front{address: polling.Front, rank: rand.Int()}
	}
	f.known[polling.Front].polled, f.known[polling.Front].shunned = time.Now(), polling.Leaving
	maps.DeleteFunc(f.known, func(_ string, other *front) bool { return time.Since(other.polled) > forgottenFront })
}

// inOrder returns the best first.
func (f *Fronts) inOrder() []*front {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	doubt := func(of *front) int64 {
		if silence := now.Sub(of.polled); of.shunned || silence > quietFront {
			return 1 + int64(silence)
		}
		return 0
	}
	return slices.SortedFunc(maps.Values(f.known), func(a, b *front) int {
		return cmp.Or(cmp.Compare(doubt(a), doubt(b)), cmp.Compare(a.rank, b.rank))
	})
}

// Send implements link.Sender.
func (f *Fronts) Send(ctx context.Context, name string, body []byte) ([]byte, error) {
	fronts := f.inOrder()
	if len(fronts) == 1 {
		fronts = append(fronts, fronts[0]) // its connection may only have been stale
	}
	var failure error
	refusal := errNoFront
	for _, to := range fronts[:min(len(fronts), maxTries)] {
		reply, err := f.try(ctx, to, name, body)
		answer, answered := errors.AsType[*link.Answer](err)
		if answered && answer.Text != "" { // such as from a front that is closing; the caller must know that it may have taken effect
			refusal = errFrontFailed
			continue
		}
		if err == nil || answered {
			if answered && answer.Is(link.ErrRetired) {
				f.retired()
				return nil, errRetired
			}
			return reply, err
		}
		if errors.Is(ctx.Err(), context.Canceled) {
			return nil, ctx.Err()
		}
		f.mu.Lock()
		to.shunned = true
		f.mu.Unlock()
		f.log.Debug("a front did not answer", "front", to.address, "call", name, "error", err)
		if failure = err; ctx.Err() != nil {
			break
		}
	}
	return nil, errors.Join(refusal, failure)
}

func (f *Fronts) try(ctx context.Context, to *front, name string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(link.Slow[name], callPatience))
	defer cancel()
	defer f.watch(to, cancel)()
	return link.Post(ctx, f.transport, to.address, name, f.header, body)
}

// watch gives up a call once its front has stopped polling and another has not, since one that is frozen or cut off resets no connection.
func (f *Fronts) watch(to *front, giveUp func()) (stop func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var timer *time.Timer
	timer = time.AfterFunc(quietFront, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		switch {
		case timer == nil:
		case !to.isPolling() && slices.ContainsFunc(slices.Collect(maps.Values(f.known)), (*front).isPolling):
			giveUp()
		default:
			timer.Reset(time.Second)
		}
	})
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		timer.Stop()
		timer = nil
	}
}

func (at *front) isPolling() bool { return time.Since(at.polled) <= quietFront }
