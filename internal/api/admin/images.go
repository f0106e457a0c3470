package admin

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

func (d door) registerImages(mux *http.ServeMux) {
	mux.Handle("POST "+Prefix+"/images/prefetch", d.Keyed(http.StatusOK, d.prefetch))
	mux.Handle("POST "+Prefix+"/images", d.Keyed(http.StatusCreated, d.importImage))
	mux.Handle("PUT "+Prefix+"/images/layers/{digest}", d.Keyed(http.StatusNoContent, d.importLayer))
	mux.Handle("POST "+Prefix+"/templates/{id}/builds/{build}/cancel", d.Keyed(http.StatusNoContent, d.cancelBuild))
}

// PrefetchRequest names an image in a registry, or one that was imported.
type PrefetchRequest struct {
	Reference string `json:"reference"`
}

// PrefetchEvent is a line of the answer to a prefetch. The last has Image or Error.
type PrefetchEvent struct {
	Progress string         `json:"progress,omitempty"`
	Image    *control.Image `json:"image,omitempty"`
	Error    string         `json:"error,omitempty"`
}

// prefetch answers with a status of its own if it fails before it has anything to report.
func (d door) prefetch(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var request PrefetchRequest
	if err := httpio.ReadJSON(w, r, policy.MiB, &request); err != nil {
		return nil, err
	}
	began := false
	send := func(event PrefetchEvent) {
		w.Header().Set("Content-Type", "application/x-ndjson")
		began = true
		// Others may be waiting for the same layer, so a client that does not read is dropped.
		controller := http.NewResponseController(w)
		_ = controller.SetWriteDeadline(time.Now().Add(time.Minute))
		_ = json.NewEncoder(w).Encode(event) // the request's context ends if the client has gone
		_ = controller.Flush()
		_ = controller.SetWriteDeadline(time.Time{})
	}
	ready, err := d.Control.Prefetch(r.Context(), by, request.Reference, func(line string) { send(PrefetchEvent{Progress: line}) })
	switch {
	case err == nil:
		send(PrefetchEvent{Image: &ready})
	case began:
		send(PrefetchEvent{Error: d.Public(r, err).Message})
	default:
		return nil, err
	}
	return http.NoBody, nil // all is written
}

func (d door) importImage(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	config, err := httpio.ReadBody(w, r, 4*policy.MiB)
	if err != nil {
		return nil, err
	}
	return d.Control.ImportImage(r.Context(), by, config)
}

func (d door) importLayer(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return nil, d.Control.ImportLayer(r.Context(), by, r.PathValue("digest"), httpio.SteadyBody(w, r))
}

func (d door) cancelBuild(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return nil, d.Control.CancelBuild(r.Context(), by, r.PathValue("id"), r.PathValue("build"))
}
