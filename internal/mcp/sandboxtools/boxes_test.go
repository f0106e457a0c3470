package sandboxtools

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
)

// slowServer has no sandbox to give until readyAt. Real ones are tested from outside, where minutes cannot be skipped.
type slowServer struct {
	readyAt time.Time

	mu       sync.Mutex
	deadline time.Time
	killed   bool
}

func (s *slowServer) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := httptest.NewRecorder()
	switch {
	case time.Now().Before(s.readyAt):
		w.WriteHeader(http.StatusTooManyRequests)
		fmt.Fprint(w, `{"message": "the template is being built"}`)
	case r.Method == http.MethodDelete:
		s.killed = true
	case r.URL.Path == "/v2/sandboxes" || strings.HasSuffix(r.URL.Path, "/timeout"):
		s.deadline = time.Now().Add(time.Minute)
		fallthrough
	default:
		fmt.Fprint(w, `{"sandboxID": "s1", "state": "running"}`)
	}
	return w.Result(), nil
}

func TestASlowFirstStartIsExplainedAndItsSandboxKeptUntilTheClientLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, began := &slowServer{readyAt: time.Now().Add(patience * 3 / 2)}, time.Now()
		ctx, leave := context.WithCancel(t.Context())
		server, release, err := Open(ctx, Options{
			API: &apiclient.Client{URL: "http://api", Key: "k", Transport: api}, Lease: time.Minute, Eager: true, Log: slog.New(slog.DiscardHandler),
		})
		must(t, err)
		ours, theirs := mcp.NewInMemoryTransports()
		_, err = server.Connect(ctx, ours, nil)
		must(t, err)
		model, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(ctx, theirs, nil)
		must(t, err)
		defer model.Close()
		if time.Since(began) > 0 {
			t.Error("the client had to wait for its first answer")
		}
		for _, want := range []string{"not ready yet (the template is being built)", "the folder is empty"} {
			result, err := model.CallTool(ctx, &mcp.CallToolParams{Name: "list_files"})
			must(t, err)
			if text := result.Content[0].(*mcp.TextContent).Text; !strings.Contains(text, want) {
				t.Errorf("want %q, got %q", want, text)
			}
		}
		time.Sleep(time.Hour)
		leave()
		if release(); api.deadline.Before(time.Now()) || !api.killed {
			t.Errorf("its deadline was %v away, and killed is %v", time.Until(api.deadline), api.killed)
		}
	})
}

func TestForksLeaveRoomForAMainSandboxThatHasBeenReset(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	leave() // so a fork that is let through starts nothing
	s := &session{ctx: ctx, boxes: map[string]*box{}}
	for forks := range maxBoxes {
		_, err := s.addFork(nil)
		if refused := strings.Contains(fmt.Sprint(err), "the limit"); refused != (forks == maxBoxes-1) {
			t.Errorf("with %d forks, another gave %v", forks, err)
		}
		s.boxes[fmt.Sprint("fork-", forks)] = new(box)
	}
}
