package front

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// toGateway gives a session or an inspection of MCP servers to a worker, with their secrets for as long as it lasts.
func (rt *router) toGateway(out http.ResponseWriter, r *http.Request, by control.Principal) {
	var read bytes.Buffer
	request, invalid := admin.ReadMCPLine(bufio.NewReader(io.TeeReader(r.Body, &read)))
	r.Body = io.NopCloser(io.MultiReader(&read, r.Body))
	var need control.Need
	if invalid == nil { // else the worker says what is wrong
		var err error
		if need, err = rt.control.NeedOfMCP(r.Context(), by, request); err != nil {
			rt.Errors.WriteError(out, r, err)
			return
		}
	}
	things := append(named(aSecret, need.Secrets), need.Sources...)

	l := rt.relayFor(by)
	var chosen atomic.Pointer[Worker]
	l.choose = func(context.Context) (*Worker, error) {
		w, err := rt.place(want{Need: need})
		chosen.Store(w)
		return w, err
	}
	l.granting(by.Team, things)

	ctx, stop := context.WithCancel(r.Context())
	defer stop()
	go rt.repeat(ctx, forStart/10, rt.Log.With("task", "letting a worker keep the secrets of an MCP session"), func(ctx context.Context) error {
		if w := chosen.Load(); w != nil {
			return w.Grant(ctx, by.Team, forStart, things...)
		}
		return nil
	})
	rt.pass(out, r, l)
}

func (f *Front) grantServers(ctx context.Context, w *Worker, sandbox string) error {
	record, err := f.owned(ctx, w, sandbox)
	if err != nil || record.State == store.Ended {
		return cmp.Or(err, store.ErrNotFound)
	}
	sources, err := f.control.SourcesOfOption(ctx, record)
	if err != nil {
		return err
	}
	return w.Grant(ctx, record.Team, forStart, sources...)
}
