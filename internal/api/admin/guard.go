package admin

import (
	"mime"
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

// guardText takes JSON, or plain text with the rest in the query.
func (d door) guardText(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind == "text/plain" {
		text, err := httpio.ReadBody(w, r, control.MaxGuardText)
		if err != nil {
			return nil, err
		}
		query := r.URL.Query()
		return d.Control.GuardText(r.Context(), by, control.GuardRequest{
			Text: string(text), Sandbox: query.Get("sandbox"), Profile: query.Get("profile"), Channel: query.Get("channel"),
		})
	}
	var request struct {
		control.GuardRequest
		// A misspelt key must not read as a text that is clean.
		Text *string `json:"text"`
	}
	if err := httpio.ReadJSON(w, r, 3*control.MaxGuardText, &request); err != nil {
		return nil, err
	}
	if request.Text == nil {
		return nil, fault.New(fault.Invalid, "the body must give the text")
	}
	request.GuardRequest.Text = *request.Text
	return d.Control.GuardText(r.Context(), by, request.GuardRequest)
}
