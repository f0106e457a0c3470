package httpio

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

const hostPath = "/var/lib/caisson/state.db"

var errHost = errors.New("open " + hostPath + ": permission denied")

// serve answers a request through a route that fails with err, and knows the key "right".
func serve(t *testing.T, r *http.Request, err error) (w *httptest.ResponseRecorder, message, log string) {
	t.Helper()
	var logged bytes.Buffer
	d := Door{Log: slog.New(slog.NewTextHandler(&logged, nil)), Authenticate: func(_ context.Context, secret string) (control.Principal, error) {
		if secret != "right" {
			return control.Principal{}, fault.New(fault.Unauthenticated, "the key is wrong")
		}
		return control.Principal{}, nil
	}}
	w = httptest.NewRecorder()
	d.Keyed(http.StatusOK, func(http.ResponseWriter, *http.Request, control.Principal) (any, error) { return hostPath, err })(w, r)
	var body struct {
		Code    int
		Message string
	}
	if err := json.Unmarshal(w.Body.Bytes(), &body); err != nil || body.Code != w.Code || strings.Contains(fmt.Sprint(w.Header(), w.Body), hostPath) {
		t.Errorf("the answer is %d %v %s", w.Code, w.Header(), w.Body)
	}
	return w, body.Message, logged.String()
}

func request(ctx context.Context, header, value string) *http.Request {
	r := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	r.Header.Set(header, value)
	return r
}

func TestAHostErrorReachesTheLogAndOnlyItsReferenceTheCaller(t *testing.T) {
	w, message, log := serve(t, request(t.Context(), "X-API-Key", "right"), errHost)
	reference := message[strings.LastIndex(message, " ")+1:]
	if w.Code != http.StatusInternalServerError || !strings.Contains(log, "reference="+reference+" ") || !strings.Contains(log, hostPath) {
		t.Errorf("the caller got %d %q, and the log %q", w.Code, message, log)
	}
}

func TestOnlyTheFaultInAnErrorReachesTheCaller(t *testing.T) {
	busy := fault.New(fault.Busy, "try again")
	for _, err := range []error{busy, errors.Join(errHost, busy), fmt.Errorf("%w: %w", errHost, busy)} {
		w, message, _ := serve(t, request(t.Context(), "Authorization", "Bearer right"), err)
		if w.Code != http.StatusTooManyRequests || message != "try again" || w.Header().Get("Retry-After") == "" {
			t.Errorf("%q gave %d %q %v", err, w.Code, message, w.Header())
		}
	}
}

func TestACancelledRequestIsNotLoggedAsAFailure(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if w, _, log := serve(t, request(ctx, "X-API-Key", "right"), errHost); w.Code != http.StatusServiceUnavailable || log != "" {
		t.Errorf("got %d, and the log %q", w.Code, log)
	}
}

func TestARouteIsNotReachedWithoutItsKey(t *testing.T) {
	for header, value := range map[string]string{"X-API-Key": "wrong", "Authorization": "Basic right", "Cookie": "right"} {
		if w, _, _ := serve(t, request(t.Context(), header, value), nil); w.Code != http.StatusUnauthorized {
			t.Errorf("%s: %s gave %d", header, value, w.Code)
		}
	}
}

func TestABadBodyIsExplainedInTheCallersTerms(t *testing.T) {
	const limit = 32
	long := `{"timeout": 1}` + strings.Repeat(" ", limit)
	for _, c := range []struct {
		body io.Reader
		want string
	}{
		{strings.NewReader(""), "<nil>"},
		{strings.NewReader(long[:limit]), "<nil>"},
		{strings.NewReader(long[:limit+1]), "larger than 32B"},
		{iotest.HalfReader(strings.NewReader(long)), "larger than 32B"}, // of unstated length
		{iotest.ErrReader(errHost), "did not arrive whole"},
		{strings.NewReader(`{"timeout": `), "not valid JSON"},
		{strings.NewReader(`{} {}`), "not valid JSON"},
		{strings.NewReader(`[]`), "must be a JSON object"},
		{strings.NewReader(`{"timeout": "5"}`), `the field "timeout" cannot be a JSON string`},
	} {
		var into struct {
			Timeout int `json:"timeout"`
		}
		err := ReadJSON(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", c.body), limit, &into)
		if _, isFault := fault.As(err); isFault != (err != nil) || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestALongBodyThatBreaksOffIsTheCallersFault(t *testing.T) {
	read := func(body io.Reader) ([]byte, error) {
		return io.ReadAll(SteadyBody(httptest.NewRecorder(), httptest.NewRequest(http.MethodPut, "/", body)))
	}
	if got, err := read(strings.NewReader("whole")); string(got) != "whole" || err != nil {
		t.Errorf("got %q and %v", got, err)
	}
	if _, err := read(iotest.ErrReader(errHost)); !fault.Is(err, fault.Invalid) {
		t.Errorf("got %v", err)
	}
}
