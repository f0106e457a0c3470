package front

import (
	"context"
	"crypto/hmac"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/store"
)

type workerKey struct{}

// Service answers the calls of workers that are enrolled.
func (f *Front) Service() http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		w, err := f.caller(r)
		if err != nil {
			f.calls.Refuse(out, r, err)
			return
		}
		w.noteAlive()
		f.calls.ServeHTTP(out, r.WithContext(context.WithValue(r.Context(), workerKey{}, w)))
	})
}

func (f *Front) caller(r *http.Request) (*Worker, error) {
	token := r.Header.Get(link.WorkerHeader)
	digits, _, _ := strings.Cut(token, ".")
	epoch, _ := strconv.ParseInt(digits, 10, 64) // none has epoch zero
	w, err := f.worker(r.Context(), epoch)
	if errors.Is(err, store.ErrNotFound) || err == nil && !hmac.Equal([]byte(token), []byte(f.tokenOf(w.Worker))) {
		return nil, link.ErrRetired
	}
	return w, err
}

// answer has the front answer a worker's call. It must check that the worker may make it.
func answer[In, Out any](f *Front, call link.Call[In, Out], answer func(context.Context, *Worker, In) (Out, error)) {
	call.Handle(f.calls, func(ctx context.Context, in In) (Out, error) {
		return answer(ctx, ctx.Value(workerKey{}).(*Worker), in)
	})
}

// obey is answer for a call that has no result.
func obey[In any](f *Front, call link.Call[In, link.None], do func(context.Context, *Worker, In) error) {
	answer(f, call, func(ctx context.Context, w *Worker, in In) (link.None, error) { return link.None{}, do(ctx, w, in) })
}

// forTeam is answer for a call that any worker may make which serves the team that it names.
func forTeam[In, Out any](f *Front, call link.Call[In, Out], teamOf func(In) string, do func(context.Context, In) (Out, error)) {
	answer(f, call, func(ctx context.Context, w *Worker, in In) (out Out, _ error) {
		if err := w.May(ctx, teamOf(in)); err != nil {
			return out, err
		}
		return do(ctx, in)
	})
}
