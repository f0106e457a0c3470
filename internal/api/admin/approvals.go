package admin

import (
	"net/http"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Answer is the body that settles an approval.
type Answer struct {
	// Approve has no default, so that a mistyped body settles nothing.
	Approve *bool   `json:"approve"`
	Seconds float64 `json:"forSeconds,omitempty"`
	Reason  string  `json:"reason,omitempty"`
}

// RegisterApprovals adds only the routes of approvals.
func RegisterApprovals(mux *http.ServeMux, shared httpio.Door) {
	d := door{Door: shared}
	mux.Handle("GET "+Prefix+"/approvals", d.Keyed(http.StatusOK, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		return d.Control.Approvals(r.Context(), by)
	}))
	mux.Handle("GET "+Prefix+"/approvals/{id}", d.Keyed(http.StatusOK, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		approval, _, err := d.Control.Approval(by, r.PathValue("id"))
		return approval, err
	}))
	mux.Handle("GET "+Prefix+"/approvals/{id}/body", d.Keyed(http.StatusOK, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		_, body, err := d.Control.Approval(by, r.PathValue("id"))
		return body, err
	}))
	mux.Handle("POST "+Prefix+"/approvals/{id}", d.Keyed(http.StatusNoContent, d.answer))
}

func (d door) answer(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var answer Answer
	if err := httpio.ReadJSON(w, r, policy.MiB, &answer); err != nil {
		return nil, err
	}
	if answer.Approve == nil {
		return nil, fault.New(fault.Invalid, `the body must have "approve": true or false`)
	}
	duration := time.Duration(max(-1, min(answer.Seconds, 1e9)) * float64(time.Second))
	return nil, d.Control.Answer(r.Context(), by, r.PathValue("id"), control.Answer{Approve: *answer.Approve, For: duration, Reason: answer.Reason})
}
