package endpoint

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	// DefaultIdle is how long a session lasts with no request open.
	DefaultIdle = 30 * time.Minute
	// afterStream replaces it once a client has dropped its stream of notifications,
	// which is all that many do when they leave.
	afterStream = time.Minute

	sessionsPerSubject = 256
	firstSessionless   = "2026-07-28"
	sessionHeader      = "Mcp-Session-Id"
	versionHeader      = "Mcp-Protocol-Version"
)

// SessionOptions say how long clients are kept, and which are served.
type SessionOptions struct {
	Idle time.Duration
	// Sessionless also serves the revisions that have no sessions. All such
	// clients of one subject are then one client.
	Sessionless bool
	Log         *slog.Logger
}

// Sessions is streamable HTTP for callers that are already known, with a server for each client.
type Sessions struct {
	open                Open
	options             SessionOptions
	stateful, stateless http.Handler
	releasing           sync.WaitGroup

	mu        sync.Mutex // guards what follows, and each session's requests and idle
	byID      map[string]*session
	bySubject map[string]*session // the sessionless
	counts    map[string]int
	all       context.Context
	endAll    func()
}

type session struct {
	caller Caller
	ctx    context.Context
	end    func()
	// opened is closed once server or err is set, and released once nothing is left.
	opened, released chan struct{}
	server           *mcp.Server
	err              error

	id       string
	requests int
	idle     *time.Timer
}

type serverKey struct{}

// NewSessions returns a handler that must be closed.
func NewSessions(open Open, options SessionOptions) *Sessions {
	options.Idle, options.Log = cmp.Or(options.Idle, DefaultIdle), cmp.Or(options.Log, slog.Default())
	handler := func(stateless bool) http.Handler {
		return mcp.NewStreamableHTTPHandler(func(r *http.Request) *mcp.Server { return r.Context().Value(serverKey{}).(*mcp.Server) },
			&mcp.StreamableHTTPOptions{
				Stateless: stateless, PropagateRequestCancellation: true, MaxRequestBodyBytes: MaxMessage,
				DisableLocalhostProtection: true, // it would refuse the name of a proxy; the gate checks Host
			})
	}
	s := &Sessions{
		open: open, options: options, stateful: handler(false), stateless: handler(true),
		byID: map[string]*session{}, bySubject: map[string]*session{}, counts: map[string]int{},
	}
	s.all, s.endAll = context.WithCancel(context.Background())
	return s
}

// Close ends every session, and waits until each is released.
func (s *Sessions) Close() {
	s.mu.Lock()
	s.endAll()
	s.mu.Unlock()
	s.releasing.Wait()
}

// Serve answers one request of a caller's.
func (s *Sessions) Serve(w http.ResponseWriter, r *http.Request, caller Caller) {
	switch id := r.Header.Get(sessionHeader); {
	case s.options.Sessionless && r.Header.Get(versionHeader) >= firstSessionless:
		s.serveSessionless(w, r, caller)
	case id != "":
		s.resume(w, r, caller, id)
	case r.Method == http.MethodPost:
		s.initialize(w, r, caller)
	default:
		w.Header().Set("Allow", http.MethodPost)
		refuse(w, http.StatusMethodNotAllowed, "this is an MCP endpoint for streamable HTTP: POST an initialize request first")
	}
}

func (s *Sessions) initialize(w http.ResponseWriter, r *http.Request, caller Caller) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxMessage))
	var message struct{ Method string }
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		refuse(w, http.StatusRequestEntityTooLarge, "a message is at most 16MiB")
		return
	} else if err != nil || json.Unmarshal(body, &message) != nil {
		refuse(w, http.StatusBadRequest, "the body is not one JSON-RPC message")
		return
	}
	if message.Method != "initialize" {
		// A client that probes with a newer revision takes just such an answer as its cue to fall back.
		refuse(w, http.StatusBadRequest, "this server keeps state by session: send initialize with protocol version 2025-11-25 or older, "+
			"and then its Mcp-Session-Id. Revision "+firstSessionless+" is served only with --sessionless")
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	s.mu.Lock()
	begun, err := s.begin(caller)
	s.mu.Unlock()
	if err != nil {
		s.fail(w, err)
		return
	}
	s.pass(w, r, begun, s.stateful)
	s.mu.Lock()
	defer s.mu.Unlock()
	if begun.id == "" {
		begun.end()
	}
}

func (s *Sessions) serveSessionless(w http.ResponseWriter, r *http.Request, caller Caller) {
	var err error
	s.mu.Lock()
	found := s.bySubject[caller.Subject]
	if found != nil && found.ctx.Err() == nil && found.caller == caller {
		found.requests++
	} else if found, err = s.begin(caller); err == nil {
		s.bySubject[caller.Subject] = found
	}
	s.mu.Unlock()
	if err != nil {
		s.fail(w, err)
		return
	}
	s.pass(w, r, found, s.stateless)
}

func (s *Sessions) resume(w http.ResponseWriter, r *http.Request, caller Caller, id string) {
	s.mu.Lock()
	found := s.byID[id]
	// Another's session looks like none at all.
	known := found != nil && found.caller == caller && found.ctx.Err() == nil
	if known {
		found.requests++
	}
	s.mu.Unlock()
	switch {
	case !known:
		refuse(w, http.StatusNotFound, "there is no such session, or it has ended: initialize a new one")
	case r.Method == http.MethodDelete:
		found.end()
		<-found.released
		w.WriteHeader(http.StatusNoContent)
	default:
		s.pass(w, r, found, s.stateful)
	}
}

// begin returns a session with one request counted. The caller holds mu.
func (s *Sessions) begin(caller Caller) (*session, error) {
	if s.all.Err() != nil {
		return nil, fault.New(fault.Unavailable, "the server is shutting down")
	}
	if s.counts[caller.Subject] >= sessionsPerSubject {
		return nil, fault.New(fault.Busy, "you have %d sessions, which is the limit: end one with DELETE, or wait until one is idle", sessionsPerSubject)
	}
	s.counts[caller.Subject]++
	begun := &session{caller: caller, opened: make(chan struct{}), released: make(chan struct{}), requests: 1}
	begun.ctx, begun.end = context.WithCancel(s.all)
	begun.idle = time.AfterFunc(s.options.Idle, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if begun.requests == 0 {
			begun.end()
		}
	})
	s.releasing.Go(func() { s.keep(begun) })
	return begun, nil
}

// keep lasts as long as a session.
func (s *Sessions) keep(kept *session) {
	defer close(kept.released)
	defer s.forget(kept)
	var release func()
	if kept.server, release, kept.err = s.open(kept.ctx, kept.caller); kept.err != nil {
		kept.end()
		close(kept.opened)
		return
	}
	kept.server.AddReceivingMiddleware(endingWith(kept.ctx), s.naming(kept))
	close(kept.opened)
	<-kept.ctx.Done()
	for connected := range kept.server.Sessions() {
		_ = connected.Close() // it can only say that the client has gone
	}
	if release != nil {
		release()
	}
}

// naming learns a session's ID before its client does.
func (s *Sessions) naming(named *session) mcp.Middleware {
	return func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			result, err := next(ctx, method, request)
			if method != "initialize" || err != nil {
				return result, err
			}
			connected := request.GetSession().(*mcp.ServerSession)
			s.mu.Lock()
			defer s.mu.Unlock()
			if named.id == "" && connected.ID() != "" && named.ctx.Err() == nil {
				named.id = connected.ID()
				s.byID[named.id] = named
				go func() {
					_ = connected.Wait() // the server may close it too
					named.end()
				}()
			}
			return result, nil
		}
	}
}

func (s *Sessions) forget(ended *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	subject := ended.caller.Subject
	ended.idle.Stop()
	delete(s.byID, ended.id)
	if s.bySubject[subject] == ended {
		delete(s.bySubject, subject)
	}
	if s.counts[subject]--; s.counts[subject] == 0 {
		delete(s.counts, subject)
	}
}

// pass serves a request that has been counted.
func (s *Sessions) pass(w http.ResponseWriter, r *http.Request, to *session, handler http.Handler) {
	defer func() {
		patience := s.options.Idle
		if r.Method == http.MethodGet && r.Context().Err() != nil {
			patience = min(patience, afterStream)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if to.requests--; to.requests == 0 && to.ctx.Err() == nil {
			to.idle.Reset(patience)
		}
	}()
	if <-to.opened; to.err != nil {
		s.fail(w, to.err)
		return
	}
	handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), serverKey{}, to.server)))
}

func (s *Sessions) fail(w http.ResponseWriter, err error) {
	known, ok := fault.As(err)
	switch {
	case !ok:
		s.options.Log.Error("opening an MCP session", "error", err)
		refuse(w, http.StatusInternalServerError, "the session could not be opened; the server's log says why")
	case known.Kind == fault.Busy:
		refuse(w, http.StatusTooManyRequests, known.Message)
	case known.Kind == fault.Forbidden:
		refuse(w, http.StatusForbidden, known.Message)
	default:
		refuse(w, http.StatusServiceUnavailable, known.Message)
	}
}

func refuse(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(encodeRefusal(jsonrpc.CodeInvalidRequest, message)) // the client may have left
}
