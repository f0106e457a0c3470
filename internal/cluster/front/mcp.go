package front

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// toGateway gives a session or an inspection of MCP servers to a worker, with their secrets for as long as it lasts.
func (rt *router) toGateway(out http.ResponseWriter, r *http.Request, by control.Principal) {
	var read bytes.Buffer
	request, invalid := admin.ReadMCPLine(bufio.NewReader(io.TeeReader(r.Body, &read)))
	r.Body = io.NopCloser(io.MultiReader(&read, r.Body))
	var things []string
	if invalid == nil { // else the worker says what is wrong
		secrets, err := rt.control.SecretsOfMCP(by, request)
		if err != nil {
			rt.Errors.WriteError(out, r, err)
			return
		}
		things = named(aSecret, secrets)
	}

	l := &relay{front: rt.Front, hop: link.Hop{Caller: by.Caller(), Door: rt.Door}}
	var chosen atomic.Pointer[Worker]
	l.choose = func(context.Context) (*Worker, error) {
		w, err := rt.place(want{})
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
