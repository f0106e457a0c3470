package admin

import (
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/secret"
)

// SecretRequest sets an operator's secret. E2B's routes list and delete it.
type SecretRequest struct {
	Value string `json:"value"`
	secret.Binding
}

func (d door) registerEgress(mux *http.ServeMux) {
	mux.Handle("PUT "+Prefix+"/secrets/{name}", d.Keyed(http.StatusOK, d.setSecret))
	mux.Handle("GET "+Prefix+"/sandboxes/{id}/attempts", d.Keyed(http.StatusOK, d.attempts))
	mux.Handle("GET "+Prefix+"/cassettes", d.Keyed(http.StatusOK, d.listCassettes))
	mux.Handle("DELETE "+Prefix+"/cassettes/{name}", d.Keyed(http.StatusNoContent, d.removeCassette))
	mux.Handle("POST "+Prefix+"/cassettes/{name}/replay", d.Keyed(http.StatusOK, d.replay))
}

func (d door) setSecret(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	request := SecretRequest{Binding: secret.Binding{Place: secret.Bearer}}
	if err := httpio.ReadJSON(w, r, policy.MiB, &request); err != nil {
		return nil, err
	}
	return d.Control.SetSecret(r.Context(), by, r.PathValue("name"), request.Value, request.Binding)
}

func (d door) attempts(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return d.Control.Attempts(by, r.PathValue("id"))
}

func (d door) listCassettes(_ http.ResponseWriter, _ *http.Request, by control.Principal) (any, error) {
	return d.Control.Cassettes(by)
}

func (d door) removeCassette(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return nil, d.Control.RemoveCassette(by, r.PathValue("name"))
}

func (d door) replay(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	if _, err := httpio.ReadBody(w, r, policy.MiB); err != nil { // else a caller's leaving would go unnoticed
		return nil, err
	}
	return d.Control.Replay(r.Context(), by, r.PathValue("name"))
}
