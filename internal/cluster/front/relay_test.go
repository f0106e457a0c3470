package front

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
)

func (s *standIn) answer(door http.HandlerFunc) { s.door.Store(&door) }

// through relays a request with a body of unknown length to each of some workers in turn.
func (f *fixture) through(ctx context.Context, workers ...*standIn) (string, error) {
	l := &relay{front: f.Front, choose: func(context.Context) (w *Worker, _ error) {
		w, workers = workers[0].Worker, workers[1:]
		return w, nil
	}}
	out, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, "/files", io.MultiReader(strings.NewReader("the body")))
	r.Header.Set("X-API-Key", "secret")
	err := l.serve(out, r)
	return out.Body.String(), err
}

func TestARelayedBodyWaitsForAWorkerThatTakesIt(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	refusing, taking, dying, slow := f.join(), f.join(), f.join(), f.join()
	refusing.answer(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(link.ElsewhereHeader, refusing.Run)
		w.Header().Set("Connection", "close")
	})
	taking.answer(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusContinue)
		body, _ := io.ReadAll(r.Body)
		_, _ = io.WriteString(w, r.Header.Get("X-API-Key")+string(body))
	})
	if got, err := f.through(ctx, refusing, taking); err != nil || got != "the body" {
		t.Errorf("got %q, %v", got, err)
	}

	dying.answer(func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			conn.Close()
		}
	})
	if _, err := f.through(ctx, dying); !errors.Is(err, errCut) {
		t.Errorf("a worker that died gave %v", err)
	}

	impatient, leave := context.WithCancel(ctx)
	defer leave()
	slow.answer(func(http.ResponseWriter, *http.Request) { leave() })
	if _, err := f.through(impatient, slow); !errors.Is(err, context.Canceled) {
		t.Errorf("a caller who left got %v", err)
	}
	if _, answering := slow.Status(); !answering {
		t.Error("a caller who left has kept others from the worker")
	}
}

func TestAWorkersAnswerIsNoPageAndLeadsNoKeyAway(t *testing.T) {
	f := newFixture(t)
	w := f.join()
	w.answer(func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Location", "/elsewhere")
		out.WriteHeader(http.StatusTemporaryRedirect)
	})
	for name, c := range map[string]struct {
		key                          string
		ownOrigin, redirects, isPage bool
	}{
		"with a key":            {key: "secret"},
		"with none":             {redirects: true},
		"at a guest's own host": {key: "the guest's", ownOrigin: true, redirects: true, isPage: true},
	} {
		l := &relay{front: f.Front, ownOrigin: c.ownOrigin, choose: func(context.Context) (*Worker, error) { return w.Worker, nil }}
		out, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/files", nil)
		r.Header.Set("X-API-Key", c.key)
		must(t, l.serve(out, r))
		if got := out.Header(); (got.Get("Location") != "") != c.redirects || strings.HasPrefix(got.Get("Content-Security-Policy"), "sandbox") == c.isPage {
			t.Errorf("%s, the answer has %v", name, got)
		}
	}
}
