// Package link is how fronts and workers talk: mutual TLS, typed calls in JSON, and the requests that a front passes on.
//
// During an upgrade the two ends are of different releases, so a call's fields may be added to, and never change their meaning.
package link

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// maxMessage bounds a call, and its answer.
const maxMessage = 32 << 20

// ErrRetired is what a front answers a run of a worker that the cluster has given up.
var ErrRetired = errors.New("the cluster has given up this worker")

// Call is the name of one, with the types of its argument and its result. A worker's must be safe to repeat.
type Call[In, Out any] string

// None is the argument or the result of a call that has none.
type None struct{}

// Sender delivers a call to the other role. An *Answer is that role's own error.
type Sender interface {
	Send(ctx context.Context, name string, body []byte) ([]byte, error)
}

// Do makes the call.
func (c Call[In, Out]) Do(ctx context.Context, via Sender, in In) (out Out, _ error) {
	body, err := json.Marshal(in)
	if err == nil {
		body, err = via.Send(ctx, string(c), body)
	}
	if answer, ok := errors.AsType[*Answer](err); ok {
		return out, answer.restore()
	}
	if err != nil {
		return out, err
	}
	return out, json.Unmarshal(body, &out)
}

// Send is Do for a call whose result is of no interest.
func (c Call[In, Out]) Send(ctx context.Context, via Sender, in In) error {
	_, err := c.Do(ctx, via, in)
	return err
}

// Post is one try at sending a call to an address.
func Post(ctx context.Context, via http.RoundTripper, address, name string, header http.Header, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+address+"/"+name, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if header != nil {
		request.Header = header
	}
	response, err := via.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(response.Body, maxMessage)); err != nil || response.StatusCode == http.StatusOK {
		return body, err
	}
	answer := new(Answer)
	if json.Unmarshal(body, answer) != nil {
		return nil, fmt.Errorf("the call %s was answered with status %d", name, response.StatusCode) // as by an older release
	}
	return nil, answer
}

// Answer is an error as it crosses the link.
type Answer struct {
	Fault *fault.Error      `json:"fault,omitempty"`
	Quota *store.QuotaError `json:"quota,omitempty"`
	// Known names one of knownErrors, and Text is set for any other.
	Known string `json:"known,omitempty"`
	Text  string `json:"text,omitempty"`
}

var knownErrors = map[string]error{
	"not found": store.ErrNotFound, "team removed": store.ErrTeamRemoved, "retired": ErrRetired,
	"elsewhere": control.ErrElsewhere, "stays": control.ErrStays,
}

func (a *Answer) Error() string { return a.restore().Error() }

// Is reports whether it stands for an error.
func (a *Answer) Is(target error) bool { return target != nil && knownErrors[a.Known] == target } //nolint:errorlint // it is one of those

func (a *Answer) restore() error {
	switch {
	case knownErrors[a.Known] != nil:
		return knownErrors[a.Known]
	case a.Quota != nil:
		return a.Quota
	case a.Fault != nil:
		return a.Fault
	}
	return fmt.Errorf("across the link: %s%s", a.Known, a.Text)
}

func answerOf(err error) *Answer {
	for name, known := range knownErrors {
		if errors.Is(err, known) {
			return &Answer{Known: name}
		}
	}
	if over, ok := errors.AsType[*store.QuotaError](err); ok {
		return &Answer{Quota: over}
	}
	if f, ok := fault.As(err); ok {
		return &Answer{Fault: f}
	}
	return &Answer{Text: "it failed, and the log at the other end has the cause"}
}

// Mux serves calls.
type Mux struct {
	http.ServeMux
	Log *slog.Logger
}

// Refuse answers a call with an error.
func (m *Mux) Refuse(w http.ResponseWriter, r *http.Request, err error) {
	answer := answerOf(err)
	if answer.Text != "" && r.Context().Err() == nil {
		m.Log.Error("a call from within the cluster failed", "call", r.URL.Path, "from", r.RemoteAddr, "error", err)
	}
	w.WriteHeader(http.StatusUnprocessableEntity)
	_ = json.NewEncoder(w).Encode(answer) // the caller has gone
}

// Handle has a mux answer the call.
func (c Call[In, Out]) Handle(mux *Mux, answer func(context.Context, In) (Out, error)) {
	mux.HandleFunc("POST /"+string(c), func(w http.ResponseWriter, r *http.Request) {
		var in In
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessage))
		if err != nil || json.Unmarshal(body, &in) != nil {
			mux.Refuse(w, r, fault.New(fault.Invalid, "the call %s is not JSON of its form, of up to %d MiB", c, maxMessage>>20))
			return
		}
		out, err := answer(r.Context(), in)
		if err == nil {
			body, err = json.Marshal(out)
		}
		if err != nil {
			mux.Refuse(w, r, err)
			return
		}
		_, _ = w.Write(body) // the caller has gone
	})
}
