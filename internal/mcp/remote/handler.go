package remote

import (
	"crypto/rand"
	"encoding/json/jsontext"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
)

const (
	// A session lasts for idle with no request open, and for afterStream once its client has dropped its
	// stream of notifications, which is all that many do when they leave.
	idle, afterStream = 30 * time.Minute, time.Minute
	// sessionsPerOwner is low, since each has sandboxes of its own.
	sessionsPerOwner = 64
	keepAlive        = 15 * time.Second
	// A client that takes no bytes for slowestClient loses that stream.
	slowestClient = 30 * time.Second
)

// Handler is streamable HTTP for callers that are already known. Each session has a Conn of its own.
type Handler struct {
	work sync.WaitGroup

	mu       sync.Mutex // guards the fields below
	sessions map[string]*session
	counts   map[string]int
	closed   bool
}

// New returns a handler that must be closed.
func New() *Handler { return &Handler{sessions: map[string]*session{}, counts: map[string]int{}} }

// Close ends every session, and waits until nothing is left of them.
func (h *Handler) Close() {
	h.mu.Lock()
	h.closed = true
	for _, s := range h.sessions {
		go s.conn.Close()
	}
	h.mu.Unlock()
	h.work.Wait()
}

func refuse(w http.ResponseWriter, status int, id jsontext.Value, format string, args ...any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(gateway.Failure(gateway.CodeInvalidRequest, format, args...).To(id).Encode()) // the client may have left
}

// Serve answers one request. Only its owner can use a session, which open starts. The errors of open are shown if they are faults.
func (h *Handler) Serve(w http.ResponseWriter, r *http.Request, owner string, open func() (gateway.Conn, error)) {
	var m gateway.Message
	switch r.Method {
	case http.MethodPost:
		var ok bool
		if m, ok = readMessage(w, r); !ok {
			return
		}
	case http.MethodGet, http.MethodDelete:
	default:
		w.Header().Set("Allow", "GET, POST, DELETE")
		refuse(w, http.StatusMethodNotAllowed, nil, "this is an MCP endpoint for streamable HTTP")
		return
	}
	id, version := r.Header.Get(sessionHeader), r.Header.Get(versionHeader)
	// A client that probes with a newer revision takes this as its cue to fall back.
	if m.Method != "initialize" && (id == "" || version != "" && !slices.Contains(gateway.Versions[1:], version)) {
		refuse(w, http.StatusBadRequest, m.ID, "this server keeps sandboxes by session: send initialize with one of the revisions %s, and then its %s",
			strings.Join(gateway.Versions[1:], ", "), sessionHeader)
		return
	}
	if id == "" {
		var err error
		if id, err = h.begin(owner, open); err != nil {
			status, words := http.StatusServiceUnavailable, "the session could not be opened"
			if known, ok := fault.As(err); ok {
				words = known.Message
			}
			if fault.Is(err, fault.Busy) {
				status = http.StatusTooManyRequests
			}
			refuse(w, status, m.ID, "%s", words)
			return
		}
		w.Header().Set(sessionHeader, id)
	}
	h.mu.Lock()
	s := h.sessions[id]
	h.mu.Unlock()
	switch {
	case s == nil || s.owner != owner: // another's looks like none at all
		refuse(w, http.StatusNotFound, m.ID, "there is no such session, or it has ended: initialize a new one")
	case r.Method == http.MethodDelete:
		s.conn.Close()
		<-s.ended
		w.WriteHeader(http.StatusOK)
	default:
		s.serve(w, r, m)
	}
}

func readMessage(w http.ResponseWriter, r *http.Request) (m gateway.Message, ok bool) {
	if kind, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";"); !strings.EqualFold(strings.TrimSpace(kind), "application/json") {
		refuse(w, http.StatusUnsupportedMediaType, nil, "the Content-Type must be application/json")
		return m, false
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, gateway.MaxMessage))
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		refuse(w, http.StatusRequestEntityTooLarge, nil, "%v", gateway.ErrTooLarge)
		return m, false
	}
	if err == nil {
		m, err = gateway.Parse(body)
	}
	if err != nil {
		refuse(w, http.StatusBadRequest, m.ID, "the body is not one JSON-RPC 2.0 message, or has a name twice")
	}
	return m, err == nil
}

func (h *Handler) begin(owner string, open func() (gateway.Conn, error)) (string, error) {
	h.mu.Lock()
	admitted := !h.closed && h.counts[owner] < sessionsPerOwner
	if admitted {
		h.counts[owner]++
		h.work.Add(1)
	}
	h.mu.Unlock()
	if !admitted {
		return "", fault.New(fault.Busy, "you have %d sessions, which is the limit, or the server is stopping: end one with DELETE", sessionsPerOwner)
	}
	id := rand.Text()
	forget := func() {
		defer h.work.Done()
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.sessions, id)
		if h.counts[owner]--; h.counts[owner] == 0 {
			delete(h.counts, owner)
		}
	}
	conn, err := open()
	if err != nil {
		forget()
		return "", err
	}
	s := &session{owner: owner, conn: conn, ended: make(chan struct{}), idle: time.AfterFunc(idle, func() { conn.Close() })}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sessions[id] = s; h.closed {
		go conn.Close()
	}
	go func() {
		defer close(s.ended)
		defer forget()
		s.pump()
	}()
	return id, nil
}
