package httpio

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// bodyTimeout frees the server from a client that never finishes a JSON body.
const bodyTimeout = time.Minute

var errCutShort = fault.New(fault.Invalid, "the request's body did not arrive whole")

// ReadBody reads a body of up to limit bytes.
func ReadBody(w http.ResponseWriter, r *http.Request, limit policy.Size) ([]byte, error) {
	tooLarge := func() error { return fault.New(fault.TooLarge, "the request's body is larger than %v", limit) }
	if r.ContentLength > int64(limit) {
		return nil, tooLarge()
	}
	// The deadline is lifted afterwards, or it would cancel a long answer.
	controller := http.NewResponseController(w)
	_ = controller.SetReadDeadline(time.Now().Add(bodyTimeout))
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, int64(limit)))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, tooLarge()
	}
	if err != nil {
		return nil, errCutShort
	}
	_ = controller.SetReadDeadline(time.Time{})
	return body, nil
}

// ReadJSON decodes a body of up to limit bytes. An empty one leaves into as it is.
func ReadJSON(w http.ResponseWriter, r *http.Request, limit policy.Size, into any) error {
	body, err := ReadBody(w, r, limit)
	if err != nil || len(body) == 0 {
		return err
	}
	return DecodeJSON(body, into)
}

// ReadKnownJSON is ReadJSON for a body of limits, in which a mistyped name must not pass for none.
func ReadKnownJSON(w http.ResponseWriter, r *http.Request, into any) error {
	body, err := ReadBody(w, r, policy.MiB)
	if err != nil || len(body) == 0 {
		return err
	}
	return DecodeKnownJSON(body, into)
}

// DecodeKnownJSON is DecodeJSON, and refuses an unknown field.
func DecodeKnownJSON(body []byte, into any) error {
	if err := DecodeJSON(body, into); err != nil {
		return err
	}
	strict := json.NewDecoder(bytes.NewReader(body))
	strict.DisallowUnknownFields()
	if err := strict.Decode(into); err != nil {
		return fault.New(fault.Invalid, "the request's body has an %.200s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

// DecodeJSON decodes a request, and says what is wrong in the caller's terms.
func DecodeJSON(body []byte, into any) error {
	err := json.Unmarshal(body, into)
	if err == nil {
		return nil
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return fault.New(fault.Invalid, "the request's body must be a JSON object")
		}
		return fault.New(fault.Invalid, "the field %.128q cannot be a JSON %.64s", mismatch.Field, mismatch.Value)
	}
	return fault.New(fault.Invalid, "the request's body is not valid JSON: %.200v", err)
}

// SteadyBody returns a body of any length, which fails if the client sends nothing for a while. Its failures are the client's.
func SteadyBody(w http.ResponseWriter, r *http.Request) io.Reader {
	return SteadyBodyWithin(w, r, bodyTimeout)
}

// SteadyBodyWithin is SteadyBody for a client that may be silent for as long as stall.
func SteadyBodyWithin(w http.ResponseWriter, r *http.Request, stall time.Duration) io.Reader {
	return steadyBody{r.Body, http.NewResponseController(w), stall}
}

type steadyBody struct {
	body       io.Reader
	controller *http.ResponseController
	stall      time.Duration
}

func (s steadyBody) Read(p []byte) (int, error) {
	_ = s.controller.SetReadDeadline(time.Now().Add(s.stall))
	n, err := s.body.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // as io.Reader requires
		return n, errCutShort
	}
	_ = s.controller.SetReadDeadline(time.Time{}) // or it would cancel a slow answer
	return n, err
}
