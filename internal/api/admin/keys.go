package admin

import (
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// KeyRequest asks for a key.
type KeyRequest = control.KeyRequest

func (d door) listKeys(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return d.Control.Keys(r.Context(), by, r.URL.Query().Get("team"))
}

func (d door) createKey(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	request := KeyRequest{Role: control.Agent}
	if err := httpio.ReadKnownJSON(w, r, &request); err != nil {
		return nil, err
	}
	return d.Control.CreateKey(r.Context(), by, request)
}

func (d door) revokeKey(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return nil, d.Control.RevokeKey(r.Context(), by, r.PathValue("id"))
}
