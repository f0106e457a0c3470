package admin

import (
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/control"
)

const defaultAlerts = 100

func (d door) registerAlerts(mux *http.ServeMux) {
	mux.Handle("GET "+Prefix+"/alerts", d.Keyed(http.StatusOK, d.listAlerts))
	mux.Handle("DELETE "+Prefix+"/alerts/holds/{id}", d.Keyed(http.StatusNoContent, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		return nil, d.Control.Release(r.Context(), by, r.PathValue("id"))
	}))
	mux.Handle("GET "+Prefix+"/alerts/baselines", d.Keyed(http.StatusOK, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		return d.Control.Baselines(r.Context(), by)
	}))
	mux.Handle("DELETE "+Prefix+"/alerts/baselines/{name}", d.Keyed(http.StatusNoContent, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		return nil, d.Control.Relearn(r.Context(), by, r.PathValue("name"))
	}))
}

func (d door) listAlerts(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	query := control.AlertQuery{Limit: defaultAlerts}
	err := readQuery(r, []parameter{
		{"sandbox", &query.Sandbox}, {"principal", &query.Principal}, {"kind", (*string)(&query.Kind)},
		{"since", &query.Since}, {"limit", &query.Limit}, {"from", &query.From},
	})
	if err != nil {
		return nil, err
	}
	return d.Control.Alerts(r.Context(), by, query)
}
