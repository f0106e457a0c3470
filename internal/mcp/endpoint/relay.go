package endpoint

import (
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
)

const (
	// relaysPerSubject is low, since each has sandboxes of its own.
	relaysPerSubject = 64
	// What has no stream yet waits for one, up to these bounds.
	maxWaiting, maxWaitingBytes = 256, MaxMessage
	keepAlive                   = 15 * time.Second
	// A client that takes no bytes for slowestClient loses that stream.
	slowestClient = 30 * time.Second
)

// Connect opens a session of the gateway for one client, which is waiting.
type Connect func(ctx context.Context, caller Caller) (gateway.Conn, error)

// NewRelay returns a handler that must be closed. It carries each client's messages as they are, where
// the SDK would drop the fields that it does not know.
func NewRelay(connect Connect, options SessionOptions) *Sessions {
	options.Sessionless = false // the IDs of two clients' requests would meet
	return newSessions(func(of *session) (http.Handler, func(), error) {
		conn, err := connect(of.ctx, of.caller)
		if err != nil {
			return nil, nil, err
		}
		s, pumped := &relay{session: of, conn: conn}, make(chan struct{})
		go func() {
			defer close(pumped)
			defer of.end()
			s.pump()
		}()
		return s, func() {
			conn.Close()
			<-pumped
		}, nil
	}, options, relaysPerSubject, "over stdio")
}

// relay is one session, between streamable HTTP and a Conn.
type relay struct {
	session *session
	conn    gateway.Conn

	mu sync.Mutex // guards the fields below
	// streams are the open answers, oldest first.
	streams      []*stream
	waiting      [][]byte
	waitingBytes int
}

// stream is the answer to a request, or with no id the one for notifications.
type stream struct {
	id, progressToken string
	messages          chan outgoing
	// stop ends it early, and left is closed when it takes no more.
	stop func()
	left chan struct{}
}

type outgoing struct {
	line []byte
	// last is set for an answer, and failed if that is an error.
	last, failed bool
}

func (s *relay) pump() {
	for {
		line, err := s.conn.Read()
		if err != nil {
			return
		}
		m, _ := gateway.Parse(line) // it is the gateway's own
		for sent := false; !sent; {
			to := s.streamFor(m, line)
			if to == nil {
				break
			}
			select {
			case to.messages <- outgoing{line, m.Method == "", m.Error != nil}:
				sent = true
			case <-to.left:
			}
		}
	}
}

// streamFor puts a message on the stream of the request that it most likely belongs to, or else has it wait.
func (s *relay) streamFor(m gateway.Message, line []byte) *stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	newest := func(fits func(*stream) bool) *stream {
		for _, candidate := range slices.Backward(s.streams) {
			if fits(candidate) {
				return candidate
			}
		}
		return nil
	}
	if m.Method == "" {
		return newest(func(c *stream) bool { return c.id == gateway.Key(m.ID) })
	}
	token := gateway.Key(gateway.Field(m.Params, "progressToken"))
	standsAlone := strings.HasSuffix(m.Method, "/list_changed") || m.Method == "notifications/resources/updated"
	for _, fits := range []func(*stream) bool{
		func(c *stream) bool { return token != "" && c.progressToken == token },
		func(c *stream) bool { return standsAlone == (c.id == "") },
		func(*stream) bool { return true },
	} {
		if found := newest(fits); found != nil {
			return found
		}
	}
	if len(s.waiting) < maxWaiting && s.waitingBytes+len(line) <= maxWaitingBytes {
		s.waiting, s.waitingBytes = append(s.waiting, line), s.waitingBytes+len(line)
	}
	return nil
}

func (s *relay) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	kind, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	switch version := r.Header.Get(versionHeader); {
	case version != "" && r.Header.Get(sessionHeader) != "" && !slices.Contains(gateway.Versions[1:], version):
		refuse(w, http.StatusBadRequest, "a session has one of the revisions "+strings.Join(gateway.Versions[1:], ", "))
	case r.Method == http.MethodGet:
		s.answer(w, r, gateway.Message{})
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", "GET, POST, DELETE")
		refuse(w, http.StatusMethodNotAllowed, "this is an MCP endpoint for streamable HTTP")
	case !strings.EqualFold(strings.TrimSpace(kind), "application/json"):
		refuse(w, http.StatusUnsupportedMediaType, "the Content-Type must be application/json")
	default:
		s.take(w, r)
	}
}

func (s *relay) take(w http.ResponseWriter, r *http.Request) {
	_, m, ok := readMessage(w, r)
	switch {
	case !ok:
	case m.IsRequest():
		s.answer(w, r, m)
	default:
		if m.Method == "notifications/cancelled" {
			s.stop(gateway.Key(gateway.Field(m.Params, "requestId")))
		}
		_ = s.conn.Write(m.Encode()) // the next request learns that the session has ended
		w.WriteHeader(http.StatusAccepted)
	}
}

// answer streams until a request has its answer, or with no request until the client leaves.
func (s *relay) answer(w http.ResponseWriter, r *http.Request, m gateway.Message) {
	stopped := make(chan struct{})
	own := &stream{
		id: gateway.Key(m.ID), progressToken: gateway.Key(gateway.Field(m.Params, "_meta", "progressToken")),
		messages: make(chan outgoing), stop: sync.OnceFunc(func() { close(stopped) }), left: make(chan struct{}),
	}
	if own.id == "" {
		s.stop("") // the client has given up the earlier one
	}
	s.mu.Lock()
	taken := own.id != "" && slices.ContainsFunc(s.streams, func(other *stream) bool { return other.id == own.id })
	waiting := s.waiting
	if !taken {
		s.streams, s.waiting, s.waitingBytes = append(s.streams, own), nil, 0
	}
	s.mu.Unlock()
	if taken {
		refuse(w, http.StatusBadRequest, "a request with this id is open")
		return
	}
	defer s.leave(own)
	if m.IsRequest() {
		go s.conn.Write(m.Encode()) //nolint:errcheck // the session then ends
	}

	begins := r.Header.Get(sessionHeader) == ""
	if id := rand.Text(); begins && s.session.name(id) {
		w.Header().Set(sessionHeader, id)
	}
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-cache, no-transform")
	w.Header().Set("X-Accel-Buffering", "no")
	controller := http.NewResponseController(w)
	write := func(parts ...string) bool {
		_ = controller.SetWriteDeadline(time.Now().Add(slowestClient)) // not every writer has one
		defer controller.SetWriteDeadline(time.Time{})                 //nolint:errcheck // the same
		for _, part := range parts {
			_, _ = io.WriteString(w, part) // Flush fails too
		}
		return controller.Flush() == nil
	}
	event := func(line []byte) bool { return write("event: message\ndata: ", string(line), "\n\n") }
	for _, line := range waiting {
		event(line)
	}
	alive := time.NewTicker(keepAlive)
	defer alive.Stop()
	for ok := m.IsRequest() || write(); ok; {
		select {
		case next := <-own.messages:
			if ok = event(next.line) && !next.last; begins && next.failed {
				s.session.end() // its client will not come back for it
			}
		case <-alive.C:
			ok = write(": alive\n\n")
		case <-stopped:
			return
		case <-s.session.ctx.Done():
			return
		case <-r.Context().Done():
			return
		}
	}
}

func (s *relay) stop(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, open := range s.streams {
		if open.id == id {
			open.stop()
		}
	}
}

func (s *relay) leave(own *stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams = slices.DeleteFunc(s.streams, func(other *stream) bool { return other == own })
	close(own.left)
}
