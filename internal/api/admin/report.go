package admin

import (
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/control"
)

func (d door) report(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return d.Control.Report(r.Context(), by, r.PathValue("id"))
}
