package admin

import (
	"mime"
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

func (d door) registerSessions(mux *http.ServeMux) {
	mux.Handle("GET "+Prefix+"/sign-in", d.keyless(http.StatusOK, func(http.ResponseWriter, *http.Request) (any, error) {
		return d.Control.SignInOptions(), nil
	}))
	mux.Handle("POST "+Prefix+"/sign-in", d.keyless(http.StatusCreated, d.signIn))
	mux.Handle("POST "+Prefix+"/sign-in/oidc", d.keyless(http.StatusOK, func(_ http.ResponseWriter, r *http.Request) (any, error) {
		page, attempt, err := d.Control.BeginSignIn(r.Context())
		return map[string]string{"url": page, "attempt": attempt}, err
	}))
	mux.Handle("POST "+Prefix+"/sign-in/links", d.keyless(http.StatusCreated, func(_ http.ResponseWriter, r *http.Request) (any, error) {
		return d.Control.NewLink(r.Context(), httpio.Secret(r))
	}))
	mux.Handle("GET "+Prefix+"/sessions", d.Keyed(http.StatusOK, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		return d.Control.Sessions(r.Context(), by)
	}))
	mux.Handle("DELETE "+Prefix+"/sessions/{id}", d.Keyed(http.StatusNoContent, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		return nil, d.Control.SignOut(r.Context(), by, r.PathValue("id"))
	}))
}

// keyless wraps a route whose caller control has yet to name. No page of another origin, such as a sandbox's, may call it.
func (d door) keyless(status int, route func(http.ResponseWriter, *http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		if site := r.Header.Get("Sec-Fetch-Site"); site != "" && site != "same-origin" {
			d.WriteError(w, r, fault.New(fault.Forbidden, "only the console's own page can sign in"))
		} else if answer, err := route(w, r); err != nil {
			d.WriteError(w, r, err)
		} else {
			httpio.WriteJSON(w, status, answer)
		}
	}
}

func (d door) signIn(w http.ResponseWriter, r *http.Request) (any, error) {
	var request struct {
		Key  string `json:"key"`
		Link string `json:"link"`
		OIDC *struct {
			Attempt string `json:"attempt"`
			State   string `json:"state"`
			Code    string `json:"code"`
		} `json:"oidc"`
	}
	// A form cannot send this type, so neither can a page of another origin in a browser that names no site.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return nil, fault.New(fault.Invalid, "the Content-Type must be application/json")
	}
	switch err := httpio.ReadJSON(w, r, 16*policy.KiB, &request); {
	case err != nil:
		return nil, err
	case request.Key != "" && request.Link == "" && request.OIDC == nil:
		return d.Control.SignInWithKey(r.Context(), request.Key)
	case request.Key == "" && request.Link != "" && request.OIDC == nil:
		return d.Control.SignInWithLink(r.Context(), request.Link)
	case request.Key == "" && request.Link == "" && request.OIDC != nil:
		return d.Control.FinishSignIn(r.Context(), request.OIDC.Attempt, request.OIDC.State, request.OIDC.Code)
	}
	return nil, fault.New(fault.Invalid, "the body must have exactly one of key, link and oidc")
}
