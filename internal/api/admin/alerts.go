package admin

import (
	"net/http"
	"strconv"
	"time"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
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

func (d door) listAlerts(_ http.ResponseWriter, r *http.Request, by control.Principal) (_ any, err error) {
	query := control.AlertQuery{Limit: defaultAlerts}
	for name, values := range r.URL.Query() {
		switch value := values[0]; name {
		case "sandbox":
			query.Sandbox = value
		case "principal":
			query.Principal = value
		case "kind":
			query.Kind = alert.Kind(value)
		case "since":
			query.Since, err = time.Parse(time.RFC3339, value)
		case "limit":
			query.Limit, err = strconv.Atoi(value)
		case "from":
			query.From = new(int64)
			*query.From, err = strconv.ParseInt(value, 10, 64)
		default:
			return nil, fault.New(fault.Invalid, "there is no parameter %.64q: alerts take sandbox, principal, kind, since, limit and from", name)
		}
		if err != nil || len(values) > 1 {
			return nil, fault.New(fault.Invalid, "%s cannot be %.64q: give each parameter once, since as in 2030-01-31T12:00:00Z, and limit and from as whole numbers", name, values[len(values)-1])
		}
	}
	return d.Control.Alerts(r.Context(), by, query)
}
