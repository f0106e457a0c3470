package admin

import (
	"bytes"
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/score"
)

func (d door) registerVerify(mux *http.ServeMux) {
	mux.Handle("POST "+Prefix+"/verify", d.Keyed(http.StatusOK, d.verify))
	mux.Handle("GET "+Prefix+"/verify", d.Keyed(http.StatusOK, d.latestVerification))
}

func (d door) verify(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var request score.Request
	if err := httpio.ReadJSON(w, r, 64*policy.KiB, &request); err != nil {
		return nil, err
	}
	return d.Control.Verify(r.Context(), by, request)
}

func (d door) latestVerification(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	report, err := d.Control.LatestVerification(by)
	switch format := r.URL.Query().Get("format"); {
	case err != nil || format == "" || format == "json":
		return report, err
	case format == "html":
		page := new(bytes.Buffer)
		return page, report.WriteHTML(page)
	default:
		return nil, fault.New(fault.Invalid, "the format is json or html, not %.32q", format)
	}
}
