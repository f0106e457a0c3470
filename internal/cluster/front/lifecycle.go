package front

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/node"
)

// A front reads these bodies only to choose a worker, and to know what to give it. One that is wrong is the worker's to refuse.

// forCaller returns the relay of a request for the sandbox in the path, or answers and returns nil.
func (rt *router) forCaller(out http.ResponseWriter, r *http.Request, by control.Principal, adjust func(*visit, []byte)) *relay {
	kept, v := new(relay), visit{sandbox: r.PathValue("id"), team: by.Team, anyWorker: true}
	if !rt.keep(out, r, kept, maxKeyed) {
		return nil
	}
	if adjust != nil {
		adjust(&v, kept.body)
	}
	l := rt.relayTo(v)
	l.body, l.hop.Caller = kept.body, by.Caller()
	return l
}

func (rt *router) toOwner(out http.ResponseWriter, r *http.Request, by control.Principal) {
	if l := rt.forCaller(out, r, by, nil); l != nil {
		rt.pass(out, r, l)
	}
}

func (rt *router) kill(out http.ResponseWriter, r *http.Request, by control.Principal) {
	if l := rt.forCaller(out, r, by, func(v *visit, _ []byte) { v.ends = by.Role != control.Approver }); l != nil {
		rt.pass(out, r, l)
	}
}

func starting(v *visit, body []byte) {
	var asked struct{ Memory *bool }
	_ = json.Unmarshal(body, &asked)
	v.starts, v.anyWorker, v.anyMemory = true, false, asked.Memory != nil && !*asked.Memory
}

func (rt *router) resume(out http.ResponseWriter, r *http.Request, by control.Principal) {
	if l := rt.forCaller(out, r, by, starting); l != nil {
		rt.pass(out, r, l)
	}
}

func (rt *router) fork(out http.ResponseWriter, r *http.Request, by control.Principal) {
	if l := rt.forCaller(out, r, by, func(v *visit, _ []byte) { v.starts, v.anyWorker = true, false }); l != nil {
		rt.passOnce(out, r, by, l)
	}
}

func (rt *router) setNetwork(out http.ResponseWriter, r *http.Request, by control.Principal) {
	l := rt.forCaller(out, r, by, nil)
	if l == nil {
		return
	}
	var network e2b.Network
	if json.Unmarshal(l.body, &network) == nil && by.Role != control.Approver {
		l.granting(by.Team, named(aSecret, control.SecretsReferenced(network.Request(nil))))
	}
	rt.pass(out, r, l)
}

func (rt *router) create(out http.ResponseWriter, r *http.Request, by control.Principal) {
	l := rt.relayFor(by)
	if !rt.keep(out, r, l, maxKeyed) {
		return
	}
	var asked *control.CreateRequest
	if request, invalid := e2b.ParseCreate(l.body, 0); invalid == nil {
		asked = &request
	}
	if err := rt.placeNew(r.Context(), l, by, asked); err != nil {
		rt.Errors.WriteError(out, r, err)
		return
	}
	rt.passOnce(out, r, by, l)
}

// placeNew has a relay choose the worker for a new sandbox, and give it what that needs. The request is nil if it cannot be read.
func (rt *router) placeNew(ctx context.Context, l *relay, by control.Principal, request *control.CreateRequest) (err error) {
	var wanted want
	var things []string
	if request != nil && by.Role != control.Approver {
		if wanted.Need, err = rt.control.NeedOf(ctx, by, *request); err == nil && wanted.Snapshot != "" {
			things, err = []string{aSnapshot + wanted.Snapshot}, rt.savedAs(ctx, &wanted, node.SnapshotPrefix+wanted.Snapshot)
		}
		things = append(things, cassettesOf(request.Metadata)...)
	}
	l.choose = func(context.Context) (*Worker, error) { return rt.place(wanted) }
	l.granting(by.Team, slices.Concat(things, wanted.Sources, named(aSecret, wanted.Secrets)))
	return err
}
