package front

import (
	"context"
	"errors"
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// passOnce is pass for a call that may have an idempotency key. While the first is under way, the key is pinned to its
// worker. Once that is over, the front answers repeats from the database.
func (rt *router) passOnce(out http.ResponseWriter, r *http.Request, by control.Principal, l *relay) {
	pin := store.Pin{Team: by.Team, Principal: by.Name, Key: r.Header.Get(e2b.IdempotencyHeader)}
	if !control.IsRequestKey(pin.Key) {
		rt.pass(out, r, l)
		return
	}
	unpin := func() {
		if pin.Epoch != 0 {
			_ = rt.Store.Unpin(context.WithoutCancel(r.Context()), pin) // a repeat finds that its worker is not at it
		}
		pin.Epoch = 0
	}
	choose := l.choose
	l.choose = func(ctx context.Context) (*Worker, error) {
		unpin() // the last worker did nothing with it
		if err := rt.checkNotMade(ctx, pin); err != nil {
			return nil, err
		}
		w, err := choose(ctx)
		if err != nil {
			return nil, err
		}
		next := pin
		next.Epoch = w.Epoch
		if err = rt.Store.Pin(ctx, next); err == nil {
			pin = next
		}
		return w, err
	}
	l.answered = func(*Worker, *http.Response) { unpin() }
	rt.pass(out, r, l)
}

// checkNotMade returns errNotLive if the call has been made, and a conflict while it is being made.
func (rt *router) checkNotMade(ctx context.Context, pin store.Pin) error {
	earlier, isFresh, err := rt.Store.Pinned(ctx, pin)
	if err == nil {
		err = rt.release(ctx, earlier, isFresh)
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	made, err := rt.Store.SandboxesOfRequest(ctx, pin.Team, pin.Principal, pin.Key)
	if err == nil && len(made) > 0 {
		return errNotLive
	}
	return err
}

// release removes a pin that a front has left, which died or whose caller went away.
func (rt *router) release(ctx context.Context, pin store.Pin, isFresh bool) error {
	w, err := rt.worker(ctx, pin.Epoch)
	if err != nil {
		return err
	}
	underWay, err := link.UnderWay.Do(ctx, w, link.Request{Team: pin.Team, Principal: pin.Principal, Key: pin.Key})
	switch {
	case err != nil:
		return err
	case underWay:
		return control.ErrUnderWay
	case isFresh: // the first may still be on its way there
		return errAgain
	}
	return rt.Store.Unpin(ctx, pin)
}
