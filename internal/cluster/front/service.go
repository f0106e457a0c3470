package front

import (
	"context"
	"crypto/hmac"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/fault"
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

// frontsAlone are the subjects of the actions that no worker takes.
var frontsAlone = map[string]bool{"key": true, "team": true, "session": true, "secret": true, "worker": true}

func (f *Front) answerAudit() {
	obey(f, link.AwaitSinks, func(ctx context.Context, _ *Worker, _ link.None) error { return f.control.AwaitSinks(ctx) })
	obey(f, link.AppendAudit, func(ctx context.Context, w *Worker, batch audit.Batch) error {
		return f.Audit.Append(ctx, w.Epoch, batch, audit.Sender{Name: w.Name, Check: func(event *audit.Event) error {
			subject, _, _ := strings.Cut(event.Action, ".")
			switch {
			case frontsAlone[subject] && event.Action != "secret.use":
				return fault.New(fault.Forbidden, "no worker takes this action")
			case subject == "policy" && event.Sandbox == "": // the operator's team's, which it need not serve
			case event.Team != "":
				if err := w.May(ctx, event.Team); err != nil {
					return err
				}
			case event.Sandbox != "":
				return fault.New(fault.Forbidden, "a sandbox's record names its team")
			}
			return f.control.ScrubEvent(event)
		}})
	})
}
