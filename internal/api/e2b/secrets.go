package e2b

import (
	"net/http"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

type secretRequest struct {
	Name       string            `json:"name"`
	Value      string            `json:"value"`
	Metadata   map[string]string `json:"metadata"`
	Randomized bool              `json:"randomizedPlaceholder"`
}

func (d door) registerSecrets(mux *http.ServeMux) {
	mux.Handle("POST /secrets", d.Keyed(http.StatusCreated, d.putSecret))
	mux.Handle("POST /secrets/{id}", d.Keyed(http.StatusOK, d.putSecret))
	mux.Handle("GET /secrets", d.Keyed(http.StatusOK, d.listSecrets))
	mux.Handle("GET /secrets/{id}", d.Keyed(http.StatusOK, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		return d.Control.Secret(r.Context(), by, r.PathValue("id"))
	}))
	mux.Handle("DELETE /secrets/{id}", d.Keyed(http.StatusNoContent, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		return nil, d.Control.DeleteSecret(r.Context(), by, r.PathValue("id"))
	}))
}

func (d door) putSecret(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var body secretRequest
	if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
		return nil, err
	}
	if body.Randomized {
		return nil, fault.New(fault.Invalid, "Caisson does not support randomized placeholders")
	}
	if id := r.PathValue("id"); id != "" {
		return d.Control.UpdateSecret(r.Context(), by, id, body.Value, body.Metadata)
	}
	return d.Control.CreateSecret(r.Context(), by, body.Name, body.Value, body.Metadata)
}

func (d door) listSecrets(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	limit, err := parseLimit(r.URL.Query())
	if err != nil {
		return nil, err
	}
	secrets, err := d.Control.Secrets(r.Context(), by)
	after := r.URL.Query().Get("nextToken")
	if secrets = slices.DeleteFunc(secrets, func(s control.SecretInfo) bool { return s.Name <= after }); len(secrets) > limit {
		secrets = secrets[:limit]
		w.Header().Set(NextTokenHeader, secrets[limit-1].Name)
	}
	return secrets, err
}
