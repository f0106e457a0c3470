package httpio

import (
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/telemetry"
)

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
