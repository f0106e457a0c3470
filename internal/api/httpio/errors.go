package httpio

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	maxEchoedID = 64
	usualRetry  = 2 * time.Second
)

var statuses = map[fault.Kind]int{
	fault.Invalid:         http.StatusBadRequest,
	fault.Unauthenticated: http.StatusUnauthorized,
	fault.Forbidden:       http.StatusForbidden,
	fault.NotFound:        http.StatusNotFound,
	fault.Conflict:        http.StatusConflict,
	fault.TooLarge:        http.StatusRequestEntityTooLarge,
	fault.NoSpace:         http.StatusInsufficientStorage,
	fault.Unsupported:     http.StatusNotImplemented,
	fault.Busy:            http.StatusTooManyRequests,
	fault.Unavailable:     http.StatusServiceUnavailable,
	fault.Gone:            http.StatusBadGateway,
}

// Public returns what a caller may be told of an error. One that is not a
// fault is logged, and the caller gets only the reference to it.
func (d Door) Public(r *http.Request, err error) *fault.Error {
	if known, ok := fault.As(err); ok {
		return known
	}
	if revoked, ok := fault.As(context.Cause(r.Context())); ok {
		return revoked
	}
	if r.Context().Err() != nil || errors.Is(err, context.Canceled) {
		return &fault.Error{Kind: fault.Unavailable, Message: "the request was cancelled"}
	}
	reference := strings.ToLower(rand.Text()[:8])
	d.Log.ErrorContext(r.Context(), "a request failed", "reference", reference, "method", r.Method, "path", r.URL.Path, "error", err)
	return &fault.Error{Message: "Caisson failed, through no fault of the code; the server's log has the cause under " + reference}
}

// Status returns the HTTP status of a fault, and sets the headers that go with it.
func Status(w http.ResponseWriter, f *fault.Error) int {
	if f.Kind == fault.Busy {
		w.Header().Set("Retry-After", strconv.Itoa(int(cmp.Or(f.RetryAfter, usualRetry).Seconds())))
	}
	if f.FromGuest || f.Kind == fault.Guest {
		w.Header().Set("Caisson-From-Guest", "true")
	}
	return StatusOf(f)
}

// StatusOf returns the HTTP status of a fault.
func StatusOf(f *fault.Error) int {
	if status, ok := statuses[f.Kind]; ok {
		return status
	}
	return http.StatusInternalServerError
}

// WriteError answers in E2B's form of error, which Caisson's own routes share.
func (d Door) WriteError(w http.ResponseWriter, r *http.Request, err error) {
	f := d.Public(r, err)
	status := Status(w, f)
	body := map[string]any{"code": status, "message": f.Message}
	if id := r.Header.Get(SandboxHeader); f.Kind == fault.Gone && id != "" {
		body["sandboxId"] = id[:min(len(id), maxEchoedID)]
	}
	WriteJSON(w, status, body)
}
