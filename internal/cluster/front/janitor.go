package front

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// adoptions is how many sandboxes one round finds workers for, and parallelAdoptions how many at once.
	adoptions, parallelAdoptions = 256, 16
	adoptPatience                = 5 * time.Minute
)

// startJanitor does what no request causes. Every front does, and none minds another.
func (f *Front) startJanitor() {
	f.every(time.Second, "resuming sandboxes that are moving", f.adopting(f.Store.Stranded, true))
	// A worker that takes one on ends it, by the same timer as any other.
	f.every(5*time.Second, "ending sandboxes whose time is over", f.adopting(f.Store.Overdue, false))
	f.every(orphanGrace, "ending the sandboxes of teams that have been removed", f.endOrphans)
	f.every(5*time.Second, "counting sandboxes that are paused", f.countPaused)
	f.every(control.ReviewEvery, "ending credentials that another front has ended", func(ctx context.Context) error {
		f.control.ReviewCredentials(ctx)
		return nil
	})
	f.every(5*time.Minute, "sweeping the storage", f.sweepArchive)
	f.every(time.Minute, "removing old records", func(ctx context.Context) error {
		for _, w := range f.Workers() {
			w.access.forgetLapsed()
		}
		return errors.Join(f.Store.ForgetLapsed(ctx), f.control.ForgetEnded(store.Patiently(ctx)))
	})
}

func (f *Front) adopting(list func(context.Context, int) ([]string, error), starts bool) func(context.Context) error {
	return func(ctx context.Context) error {
		ids, err := list(ctx, adoptions)
		var work errgroup.Group
		work.SetLimit(parallelAdoptions)
		for _, id := range ids {
			work.Go(func() error { return f.adopt(ctx, visit{sandbox: id, starts: starts, ends: !starts}) })
		}
		return errors.Join(err, work.Wait())
	}
}

func (f *Front) adopt(ctx context.Context, v visit) error {
	ctx, cancel := context.WithTimeout(ctx, adoptPatience)
	defer cancel()
	f.owners.drop(v.sandbox)
	w, err := f.ownerOf(ctx, v)
	if err == nil {
		err = link.Adopt.Send(ctx, w, v.sandbox)
	}
	if errors.Is(err, errAgain) || errors.Is(err, errNotLive) || errors.Is(err, control.ErrElsewhere) {
		return nil
	}
	return err
}
