package admin

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

// TeamRequest asks for a team.
type TeamRequest struct {
	Name string `json:"name"`
	control.TeamSettings
}

func (d door) registerTeams(mux *http.ServeMux) {
	mux.Handle("GET "+Prefix+"/teams", d.Keyed(http.StatusOK, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		return d.Control.Teams(r.Context(), by)
	}))
	mux.Handle("GET "+Prefix+"/teams/{name}", d.Keyed(http.StatusOK, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		return d.Control.Team(r.Context(), by, r.PathValue("name"))
	}))
	mux.Handle("POST "+Prefix+"/teams", d.Keyed(http.StatusCreated, d.createTeam))
	mux.Handle("PATCH "+Prefix+"/teams/{name}", d.Keyed(http.StatusOK, d.changeTeam))
	mux.Handle("DELETE "+Prefix+"/teams/{name}", d.Keyed(http.StatusNoContent, d.removeTeam))
	mux.Handle("GET "+Prefix+"/usage", d.Keyed(http.StatusOK, d.teamUsage))
}

func (d door) createTeam(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var request TeamRequest
	if err := httpio.ReadKnownJSON(w, r, &request); err != nil {
		return nil, err
	}
	return d.Control.CreateTeam(r.Context(), by, request.Name, request.TeamSettings)
}

func (d door) changeTeam(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var settings control.TeamSettings
	if err := httpio.ReadKnownJSON(w, r, &settings); err != nil {
		return nil, err
	}
	return d.Control.ChangeTeam(r.Context(), by, r.PathValue("name"), settings)
}

func (d door) removeTeam(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	force, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("force"), "false"))
	if err != nil {
		return nil, fault.New(fault.Invalid, "force must be true or false")
	}
	return nil, d.Control.RemoveTeam(r.Context(), by, r.PathValue("name"), force)
}
