package front

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// forUpload is how long one may take.
const forUpload = 6 * time.Hour

// addBuildRoutes lists the routes of templates and images that need a worker's disk.
func (rt *router) addBuildRoutes() {
	rt.mux.Handle("POST /v2/templates/{id}/builds/{build}", rt.keyed(rt.startBuild))
	rt.mux.HandleFunc("PUT "+e2b.UploadPath+"{token}", rt.upload)
	rt.mux.Handle("POST "+admin.Prefix+"/images/prefetch", rt.keyed(rt.prefetch))
	rt.mux.Handle("PUT "+admin.Prefix+"/images/layers/{digest}", rt.keyed(rt.importLayer))
}

func (rt *router) startBuild(out http.ResponseWriter, r *http.Request, by control.Principal) {
	l := rt.relayFor(by)
	if !rt.keep(out, r, l, e2b.MaxBuildBody) {
		return
	}
	var body e2b.BuildStart
	_ = json.Unmarshal(l.body, &body) // one that is wrong is the worker's to refuse
	id, spec := r.PathValue("build"), control.BuildSpec{Dockerfile: body.Dockerfile, FromImage: body.FromImage, FromTemplate: body.FromTemplate}
	need, err := rt.control.NeedOfBuild(r.Context(), by, r.PathValue("id"), id, spec)
	if err != nil {
		rt.Errors.WriteError(out, r, err)
		return
	}
	things := append(named(aSecret, need.Secrets), need.Sources...)
	l.choose = func(ctx context.Context) (*Worker, error) {
		w, err := rt.place(want{Need: need})
		if err != nil {
			return nil, err
		}
		err = rt.Store.PlaceBuild(ctx, id, store.Placement{Epoch: w.Epoch, Things: things, ByAdmin: by.Role == control.Admin})
		if errors.Is(err, store.ErrNotFound) {
			err = control.ErrBuildStarted
		}
		return w, err
	}
	l.granting(by.Team, things)
	rt.pass(out, r, l)
}

// storing returns a choice of a worker that is to put a request's body in the archive under a name.
func (rt *router) storing(team, name, affinity string) func(context.Context) (*Worker, error) {
	return func(ctx context.Context) (*Worker, error) {
		w, err := rt.place(want{Need: control.Need{Affinity: affinity}})
		if err == nil {
			err = w.Grant(ctx, team, forUpload, toWrite+name)
		}
		return w, err
	}
}

func (rt *router) upload(out http.ResponseWriter, r *http.Request) {
	offer, err := rt.control.TakeUpload(r.Context(), r.PathValue("token"))
	if err != nil {
		rt.Errors.WriteError(out, r, err)
		return
	}
	choose := rt.storing(offer.Caller.Team, offer.Name(), offer.Template)
	rt.pass(out, r, &relay{front: rt.Front, hop: link.Hop{Door: rt.Door}, choose: func(ctx context.Context) (*Worker, error) {
		w, err := choose(ctx)
		if err != nil {
			return nil, err
		}
		if err = link.ExpectUpload.Send(ctx, w, offer); errors.Is(err, errSilent) {
			w.shun()
		}
		return w, err
	}})
}

func (rt *router) importLayer(out http.ResponseWriter, r *http.Request, by control.Principal) {
	layer := image.Layer{Digest: r.PathValue("digest")}
	l := rt.relayFor(by)
	l.choose = rt.storing(by.Team, control.LayerPrefix+layer.Digest, "")
	if !by.IsOperator() || layer.Check() != nil {
		l.choose = func(context.Context) (*Worker, error) { return nil, errNotLive }
	}
	rt.pass(out, r, l)
}

// prefetch fills one worker's cache: that of the worker which the image's sandboxes go to first.
func (rt *router) prefetch(out http.ResponseWriter, r *http.Request, by control.Principal) {
	l := rt.relayFor(by)
	l.streams = true
	if !rt.keep(out, r, l, maxKeyed) {
		return
	}
	var request admin.PrefetchRequest
	_ = json.Unmarshal(l.body, &request) // one that is wrong is the worker's to refuse
	need, err := rt.control.NeedOfImage(r.Context(), by, request.Reference)
	if err != nil {
		rt.Errors.WriteError(out, r, err)
		return
	}
	l.choose = func(context.Context) (*Worker, error) { return rt.place(want{Need: need}) }
	l.granting(by.Team, need.Sources)
	rt.pass(out, r, l)
}
