package endpoint

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
)

const (
	// DefaultIdle is how long a session lasts with no request open.
	DefaultIdle = 30 * time.Minute
	// afterStream replaces it once a client has dropped its stream of notifications,
	// which is all that many do when they leave.
	afterStream = time.Minute

	sessionHeader = "Mcp-Session-Id"
	versionHeader = "Mcp-Protocol-Version"
)

// SessionOptions say how long clients are kept, and which are served.
type SessionOptions struct {
	Idle time.Duration
	// Sessionless also serves the revisions that have no sessions. All such
	// clients of one subject are then one client.
	Sessionless bool
	Log         *slog.Logger
}

// backend starts what answers one session, which it names before the client hears of it.
// Its release is called once the session's context has ended.
type backend func(of *session) (handler http.Handler, release func(), err error)

// Sessions is streamable HTTP for callers that are already known, with a server for each client.
type Sessions struct {
	start      backend
	options    SessionOptions
	perSubject int
	// aboutSessionless ends the refusal of a client that has no session.
	aboutSessionless string
	releasing        sync.WaitGroup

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
	// name gives it the ID that its client will send, and reports whether it had none.
	name func(id string) bool
	// opened is closed once handler or err is set, and released once nothing is left.
	opened, released chan struct{}
	handler          http.Handler
	err              error

	id       string
	requests int
	idle     *time.Timer
}

func newSessions(start backend, options SessionOptions, perSubject int, aboutSessionless string) *Sessions {
	options.Idle, options.Log = cmp.Or(options.Idle, DefaultIdle), cmp.Or(options.Log, slog.Default())
	s := &Sessions{
		start: start, options: options, perSubject: perSubject, aboutSessionless: aboutSessionless,
		byID: map[string]*session{}, bySubject: map[string]*session{}, counts: map[string]int{},
	}
	s.all, s.endAll = context.WithCancel(context.Background())
	return s
}

func isSessionless(r *http.Request) bool { return r.Header.Get(versionHeader) >= gateway.Sessionless }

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
	case s.options.Sessionless && isSessionless(r):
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

// readMessage refuses a body that is not one.
func readMessage(w http.ResponseWriter, r *http.Request) (body []byte, message gateway.Message, ok bool) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxMessage))
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		refuse(w, http.StatusRequestEntityTooLarge, gateway.ErrTooLarge.Error())
		return nil, message, false
	}
	if err == nil {
		message, err = gateway.Parse(body)
	}
	if err != nil {
		refuse(w, http.StatusBadRequest, "the body is not one JSON-RPC message, or has a name twice")
	}
	return body, message, err == nil
}

func (s *Sessions) initialize(w http.ResponseWriter, r *http.Request, caller Caller) {
	body, message, ok := readMessage(w, r)
	if !ok {
		return
	}
	if message.Method != "initialize" {
		// A client that probes with a newer revision takes just such an answer as its cue to fall back.
		refuse(w, http.StatusBadRequest, "this server keeps state by session: send initialize with protocol version 2025-11-25 or older, "+
			"and then its Mcp-Session-Id. Revision "+gateway.Sessionless+" is served only "+s.aboutSessionless)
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
	s.pass(w, r, begun)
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
	s.pass(w, r, found)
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
		s.pass(w, r, found)
	}
}

// begin returns a session with one request counted. The caller holds mu.
func (s *Sessions) begin(caller Caller) (*session, error) {
	if s.all.Err() != nil {
		return nil, fault.New(fault.Unavailable, "the server is shutting down")
	}
	if s.counts[caller.Subject] >= s.perSubject {
		return nil, fault.New(fault.Busy, "you have %d sessions, which is the limit: end one with DELETE, or wait until one is idle", s.perSubject)
	}
	s.counts[caller.Subject]++
	begun := &session{caller: caller, opened: make(chan struct{}), released: make(chan struct{}), requests: 1}
	begun.ctx, begun.end = context.WithCancel(s.all)
	begun.name = func(id string) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		isFirst := begun.id == "" && id != "" && begun.ctx.Err() == nil
		if isFirst {
			begun.id, s.byID[id] = id, begun
		}
		return isFirst
	}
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
	if kept.handler, release, kept.err = s.start(kept); kept.err != nil {
		kept.end()
		close(kept.opened)
		return
	}
	close(kept.opened)
	<-kept.ctx.Done()
	release()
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
func (s *Sessions) pass(w http.ResponseWriter, r *http.Request, to *session) {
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
	to.handler.ServeHTTP(w, r)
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
	_, _ = w.Write(encodeRefusal(gateway.CodeInvalidRequest, message)) // the client may have left
}
