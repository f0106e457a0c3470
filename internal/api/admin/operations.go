package admin

import (
	"net/http"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// DefaultDrain is how long running sandboxes have if the operator does not say.
const DefaultDrain = 10 * time.Minute

// DrainRequest starts a drain.
type DrainRequest struct {
	Timeout float64 `json:"timeoutSeconds"`
}

func (d door) registerOperations(mux *http.ServeMux) {
	mux.Handle("POST "+Prefix+"/policy/reload", d.Keyed(http.StatusOK, d.reloadPolicy))
	mux.Handle("GET "+Prefix+"/drain", d.Keyed(http.StatusOK, d.drainStatus))
	mux.Handle("PUT "+Prefix+"/drain", d.Keyed(http.StatusOK, d.startDrain))
	mux.Handle("DELETE "+Prefix+"/drain", d.Keyed(http.StatusOK, d.endDrain))
	mux.Handle("GET "+Prefix+"/cluster/workers", d.Keyed(http.StatusOK, d.listWorkers))
	mux.Handle("GET "+Prefix+"/cluster/webhook-key", d.Keyed(http.StatusOK, d.webhookKey))
}

func (d door) listWorkers(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return d.Control.Workers(r.Context(), by)
}

// WebhookKey is what a cluster signs its webhooks with.
type WebhookKey struct {
	Key string `json:"key"`
}

func (d door) webhookKey(w http.ResponseWriter, _ *http.Request, by control.Principal) (any, error) {
	w.Header().Set("Cache-Control", "no-store")
	key, err := d.Control.WebhookKey(by)
	return WebhookKey{key}, err
}

func (d door) reloadPolicy(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return d.Control.ReloadEverywhere(r.Context(), by)
}

func (d door) drainStatus(_ http.ResponseWriter, _ *http.Request, by control.Principal) (any, error) {
	return d.Control.DrainStatus(by)
}

func (d door) startDrain(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	request := DrainRequest{DefaultDrain.Seconds()}
	if err := httpio.ReadJSON(w, r, policy.KiB, &request); err != nil {
		return nil, err
	}
	if request.Timeout < 0 || request.Timeout > control.MaxDrain.Seconds() {
		return nil, fault.New(fault.Invalid, "a drain's timeout must be from 0 to %s", policy.FormatDuration(control.MaxDrain))
	}
	return d.Control.StartDrain(by, time.Duration(request.Timeout*float64(time.Second)))
}

func (d door) endDrain(_ http.ResponseWriter, _ *http.Request, by control.Principal) (any, error) {
	return d.Control.EndDrain(by)
}
