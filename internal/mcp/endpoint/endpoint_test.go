package endpoint

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}`
	ping       = `{"jsonrpc":"2.0","id":2,"method":"ping"}`
	hang       = `{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"hang"}}`
)

var quiet = slog.New(slog.DiscardHandler)

// counted makes servers with a tool that never ends by itself, and counts those not yet released.
type counted struct{ atomic.Int64 }

func (c *counted) open(context.Context, Caller) (*mcp.Server, func(), error) {
	c.Add(1)
	server := mcp.NewServer(&mcp.Implementation{Name: "test"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "hang"}, func(ctx context.Context, _ *mcp.CallToolRequest, _ any) (*mcp.CallToolResult, any, error) {
		<-ctx.Done()
		return nil, nil, ctx.Err()
	})
	return server, func() { c.Add(-1) }, nil
}

func newRequest(ctx context.Context, method, session, body string) *http.Request {
	r := httptest.NewRequestWithContext(ctx, method, "http://localhost/mcp", strings.NewReader(body))
	r.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, sessionHeader: {session}}
	return r
}

func send(ctx context.Context, s *Sessions, subject, method, session, body string) *httptest.ResponseRecorder {
	ctx, over := context.WithCancel(ctx) // as a real server does
	defer over()
	w := httptest.NewRecorder()
	s.Serve(w, newRequest(ctx, method, session, body), Caller{Subject: subject})
	return w
}

func begin(s *Sessions, subject string) string {
	return send(context.Background(), s, subject, http.MethodPost, "", initialize).Header().Get(sessionHeader)
}

func TestSessionsFollowAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var servers counted
		s := NewSessions(servers.open, SessionOptions{Log: quiet})
		defer s.Close()
		ids, owners := []string{"none"}, map[string]string{}
		subjects := rapid.SampledFrom([]string{"a", "b"})
		for range rapid.IntRange(1, 20).Draw(t, "steps") {
			subject, id := subjects.Draw(t, "subject"), rapid.SampledFrom(ids).Draw(t, "id")
			switch method := rapid.SampledFrom([]string{"begin", http.MethodPost, http.MethodDelete}).Draw(t, "method"); {
			case method == "begin":
				id = begin(s, subject)
				ids, owners[id] = append(ids, id), subject
			case (send(t.Context(), s, subject, method, id, ping).Code < 300) != (owners[id] == subject):
				t.Fatalf("%s by %s on a session of %q went wrong", method, subject, owners[id])
			case method == http.MethodDelete && owners[id] == subject:
				delete(owners, id)
			}
			if int(servers.Load()) != len(owners) {
				t.Fatalf("%d servers are left for %d sessions", servers.Load(), len(owners))
			}
		}
	})
}

func TestASessionEndsWhenItsClientHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var servers counted
		s := NewSessions(servers.open, SessionOptions{Log: quiet})
		defer s.Close()
		after := func(wait time.Duration, want int64, what string) {
			t.Helper()
			time.Sleep(wait)
			if synctest.Wait(); servers.Load() != want {
				t.Fatalf("%s, %d servers are left", what, servers.Load())
			}
		}
		begin(s, "silent")
		listening, leave := context.WithCancel(t.Context())
		go send(listening, s, "a", http.MethodGet, begin(s, "a"), "")
		after(DefaultIdle-time.Second, 2, "before the idle time")
		after(DefaultIdle, 1, "with one client that listens")
		leave()
		after(afterStream+time.Second, 0, "after it has stopped")

		busy := begin(s, "a")
		go send(t.Context(), s, "a", http.MethodPost, busy, hang)
		after(2*DefaultIdle, 1, "during a call")
		send(t.Context(), s, "a", http.MethodDelete, busy, "")
		after(0, 0, "after a DELETE during a call")

		for _, body := range []string{ping, "{", `{"jsonrpc":"2.0","id":1,"method":"initialize","params":7}`} {
			send(t.Context(), s, "a", http.MethodPost, "", body)
			after(0, 0, "after "+body)
		}
	})
}

func TestOneSubjectHasOnlySoManySessions(t *testing.T) {
	s := NewSessions(new(counted).open, SessionOptions{Log: quiet})
	defer s.Close()
	for range sessionsPerSubject {
		begin(s, "a")
	}
	if got := send(t.Context(), s, "a", http.MethodPost, "", initialize).Code; got != http.StatusTooManyRequests || begin(s, "b") == "" {
		t.Errorf("one more got %d, or another subject none", got)
	}
}

func TestAHostsErrorIsNotShown(t *testing.T) {
	s := NewSessions(func(context.Context, Caller) (*mcp.Server, func(), error) { return nil, nil, errors.New("/host/path") }, SessionOptions{Log: quiet})
	defer s.Close()
	if w := send(t.Context(), s, "a", http.MethodPost, "", initialize); w.Code != http.StatusInternalServerError || strings.Contains(w.Body.String(), "/host") {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
}

type handlerFunc func(http.ResponseWriter, *http.Request, Caller)

func (f handlerFunc) Serve(w http.ResponseWriter, r *http.Request, caller Caller) { f(w, r, caller) }
func (handlerFunc) Close()                                                        {}

func TestAHandlerSeesNoCredentialAndAStreamEndsWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		g, err := newGate(t.Context(), HTTPOptions{Listen: "127.0.0.1:1", Log: quiet, Keys: func(context.Context, string) (string, error) {
			if time.Since(began) > time.Hour {
				return "", fault.New(fault.Unauthenticated, "revoked")
			}
			return "a", nil
		}}, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1})
		must(t, err)
		g.handler = handlerFunc(func(_ http.ResponseWriter, r *http.Request, _ Caller) {
			if r.Header.Get("Authorization") != "" {
				t.Error("the handler was given the credential")
			}
			<-r.Context().Done()
		})
		r := newRequest(t.Context(), http.MethodGet, "", "")
		r.Header.Set("Authorization", "bearer key")
		if g.ServeHTTP(httptest.NewRecorder(), r); time.Since(began) != time.Hour+recheck {
			t.Errorf("the stream lasted %v", time.Since(began))
		}
	})
}

func TestPipedRequestsAreAnsweredPastBadLines(t *testing.T) {
	var servers counted
	var out bytes.Buffer
	in := strings.Join([]string{initialize, "", "{", "[]", strings.Repeat("[", MaxMessage+3), ping}, "\r\n")
	must(t, serveLines(t.Context(), strings.NewReader(in), &out, servers.open))
	for _, want := range []string{`"serverInfo"`, "not JSON", "not one JSON-RPC", "at most 16MiB", `"id":2,"result"`} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("%q is missing from %s", want, &out)
		}
	}
	if servers.Load() != 0 {
		t.Error("the server was not released")
	}
}
