package admin

import (
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

func (d door) registerAudit(mux *http.ServeMux) {
	mux.Handle("GET "+Prefix+"/audit/events", d.Keyed(http.StatusOK, d.auditEvents))
	mux.Handle("GET "+Prefix+"/audit/checkpoint", d.Keyed(http.StatusOK, d.auditCheckpoint))
	mux.Handle("GET "+Prefix+"/audit/sinks", d.Keyed(http.StatusOK, d.auditSinks))
	mux.Handle("POST "+Prefix+"/audit/verify", d.Keyed(http.StatusOK, d.verifyAudit))
	mux.Handle("GET "+Prefix+"/sandboxes/{id}/audit", d.Keyed(http.StatusOK, d.exportAudit))
}

func (d door) auditEvents(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	query := control.AuditQuery{Limit: 1000}
	err := readQuery(r, []parameter{
		{"team", &query.Team}, {"sandbox", &query.Sandbox}, {"action", &query.Action}, {"principal", &query.Principal},
		{"source", (*string)(&query.Source)}, {"since", &query.Since}, {"until", &query.Until},
		{"from", &query.From}, {"limit", &query.Limit}, {"last", &query.Backward},
	})
	if err != nil {
		return nil, err
	}
	return d.Control.AuditEvents(r.Context(), by, query)
}

func (d door) auditCheckpoint(_ http.ResponseWriter, r *http.Request, _ control.Principal) (any, error) {
	return d.Control.AuditCheckpoint(r.Context())
}

func (d door) auditSinks(_ http.ResponseWriter, _ *http.Request, by control.Principal) (any, error) {
	return d.Control.AuditSinks(by)
}

func (d door) verifyAudit(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var trust audit.Trust
	if err := httpio.ReadJSON(w, r, 64*policy.KiB, &trust); err != nil {
		return nil, err
	}
	return d.Control.VerifyAudit(r.Context(), by, trust)
}

func (d door) exportAudit(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	out := &download{to: w}
	err := d.Control.ExportAudit(r.Context(), by, r.URL.Query().Get("team"), r.PathValue("id"), out)
	if err != nil && out.begun {
		_ = d.Public(r, err)        // for the log
		panic(http.ErrAbortHandler) // a part must not pass for the whole
	}
	return http.NoBody, err
}

// download is an answer that can be an error until its first byte.
type download struct {
	to    http.ResponseWriter
	begun bool
}

func (d *download) Write(content []byte) (int, error) {
	if !d.begun {
		d.begun = true
		httpio.MarkAsDownload(d.to)
	}
	return d.to.Write(content)
}
