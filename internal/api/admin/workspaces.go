package admin

import (
	"context"
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/control"
)

func (d door) registerWorkspaces(mux *http.ServeMux) {
	const all, one = Prefix + "/workspaces", Prefix + "/workspaces/{id}"
	mux.Handle("GET "+all, d.Keyed(http.StatusOK, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		return d.Control.Workspaces(r.Context(), by)
	}))
	mux.Handle("GET "+all+"/repositories", d.Keyed(http.StatusOK, func(_ http.ResponseWriter, _ *http.Request, by control.Principal) (any, error) {
		return d.Control.Repositories(by)
	}))
	mux.Handle("POST "+all, d.Keyed(http.StatusCreated, func(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		var request control.WorkspaceRequest
		if err := readRequired(w, r, &request); err != nil {
			return nil, err
		}
		return d.Control.CreateWorkspace(r.Context(), by, request)
	}))
	mux.Handle("GET "+one, d.Keyed(http.StatusOK, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		return d.Control.Workspace(r.Context(), by, r.PathValue("id"))
	}))
	mux.Handle("DELETE "+one, d.Keyed(http.StatusNoContent, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		return nil, d.Control.RemoveWorkspace(r.Context(), by, r.PathValue("id"))
	}))
	mux.Handle("POST "+one+"/reviews", d.Keyed(http.StatusCreated, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		return d.Control.ReviewWorkspace(r.Context(), by, r.PathValue("id"))
	}))
	mux.Handle("GET "+one+"/reviews/{review}/patch", d.Keyed(http.StatusOK, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		patch, err := d.Control.WorkspacePatch(by, r.PathValue("id"), r.PathValue("review"))
		if err == nil {
			context.AfterFunc(r.Context(), func() { patch.Close() })
		}
		return patch, err
	}))
	mux.Handle("POST "+one+"/apply", d.Keyed(http.StatusCreated, func(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		var request control.ApplyRequest
		if err := readRequired(w, r, &request); err != nil {
			return nil, err
		}
		return d.Control.ApplyWorkspace(r.Context(), by, r.PathValue("id"), request)
	}))
}
