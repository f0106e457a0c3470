// Package httpio is how the HTTP doors read requests and write errors.
package httpio

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/telemetry"
)

// SandboxHeader names the sandbox that a request is for.
const SandboxHeader = "E2b-Sandbox-Id"

const (
	// bodyTimeout frees the server from a client that never finishes a JSON body.
	bodyTimeout = time.Minute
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

// Door holds what every route needs.
type Door struct {
	Control *control.Control
	// Authenticate says whose key a secret is.
	Authenticate func(ctx context.Context, secret string) (control.Principal, error)
	Log          *slog.Logger
	// Domain is what the SDKs put after PORT-ID. to reach a port of a sandbox. It may be empty.
	Domain string
	// Observer has the sandboxes' metrics and logs. Only a server has one.
	Observer *control.Observer
	// Metrics are the server's own. Only a server has them.
	Metrics *telemetry.Metrics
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

// WriteJSON answers with a value.
func WriteJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // the client has gone
}

// MarkAsDownload keeps a guest's bytes from being shown as a page of this origin.
func MarkAsDownload(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", "attachment")
}

// KeyedFunc answers a caller who has shown an API key. A nil answer is no
// content, an io.Reader is bytes, and any other is JSON.
type KeyedFunc func(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error)

// WithStatus is an answer whose status is not its route's usual one.
type WithStatus struct {
	Status int
	Answer any
}

// File is an answer to be saved under a name.
type File struct {
	Name, Type string
	io.Reader
}

// Caller says whose key a request has.
func (d Door) Caller(r *http.Request) (control.Principal, error) {
	return d.Authenticate(r.Context(), Secret(r))
}

type countedKey struct{}

// Counted marks a request that has been admitted once, and is not to count against its team's rate again.
func Counted(ctx context.Context) context.Context { return context.WithValue(ctx, countedKey{}, true) }

// Admit says whose key a request has, and counts it against the team's rate.
func (d Door) Admit(r *http.Request) (control.Principal, error) {
	by, err := d.Caller(r)
	telemetry.NoteCaller(r.Context(), by.Team, by.Name)
	// A team can always free what it holds.
	if err == nil && r.Method != http.MethodDelete && r.Context().Value(countedKey{}) == nil {
		err = d.Control.Throttle(r.Context(), by)
	}
	return by, err
}

// Secret returns a request's key, or its session's token.
func Secret(r *http.Request) string {
	secret := r.Header.Get("X-API-Key")
	if bearer, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok && secret == "" {
		secret = bearer
	}
	return secret
}

// Keyed wraps a route that takes an API key, and answers success with status.
func (d Door) Keyed(status int, route KeyedFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		by, err := d.Admit(r)
		r, done := While(w, r, by.Until())
		defer done()
		var answer any
		if err == nil {
			answer, err = route(w, r, by)
		}
		status := status
		if special, ok := answer.(WithStatus); ok {
			status, answer = special.Status, special.Answer
		}
		switch download, isBytes := answer.(io.Reader); {
		case err != nil:
			d.WriteError(w, r, err)
		case isBytes:
			MarkAsDownload(w)
			if file, named := answer.(File); named {
				w.Header().Set("Content-Type", file.Type)
				w.Header().Set("Content-Disposition", "attachment; filename="+file.Name)
			}
			if _, err := io.Copy(w, download); err != nil {
				panic(http.ErrAbortHandler) // a part must not pass for the whole
			}
		case answer == nil:
			w.WriteHeader(status)
		default:
			WriteJSON(w, status, answer)
		}
	}
}

// NoRoute is the answer for a path or a method that nothing serves.
func (d Door) NoRoute(w http.ResponseWriter, r *http.Request) {
	d.WriteError(w, r, fault.New(fault.NotFound, "there is no route %s %.256q", r.Method, r.URL.Path))
}

// Seal finishes a mux of Caisson's own routes.
func (d Door) Seal(mux *http.ServeMux) http.Handler {
	mux.HandleFunc("/", d.NoRoute)
	return sealed{mux}
}

// sealed is no closure, so that a test can find its routes.
type sealed struct{ mux *http.ServeMux }

func (s sealed) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	telemetry.ServeRoutes(s.mux, w, r)
}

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
		return nil, fault.New(fault.Invalid, "the request's body did not arrive whole")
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
