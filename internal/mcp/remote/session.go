package remote

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
)

// What has no stream yet waits for one, up to these bounds.
const maxWaiting, maxWaitingBytes = 256, gateway.MaxMessage

type session struct {
	owner string
	conn  gateway.Conn
	ended chan struct{}

	mu sync.Mutex // guards the fields below
	// streams are the open answers, oldest first.
	streams      []*stream
	waiting      [][]byte
	waitingBytes int
	idle         *time.Timer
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
	last bool
}

func (s *session) pump() {
	defer s.idle.Stop()
	defer s.conn.Close()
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
			case to.messages <- outgoing{line, m.Method == ""}:
				sent = true
			case <-to.left:
			}
		}
	}
}

// streamFor puts a message on the stream of the request that it most likely belongs to, or else has it wait.
func (s *session) streamFor(m gateway.Message, line []byte) *stream {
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

func (s *session) serve(w http.ResponseWriter, r *http.Request, m gateway.Message) {
	if r.Method == http.MethodPost && !m.IsRequest() {
		if m.Method == "notifications/cancelled" {
			s.stop(gateway.Key(gateway.Field(m.Params, "requestId")))
		}
		_ = s.conn.Write(m.Encode()) // the next request learns that the session has ended
		w.WriteHeader(http.StatusAccepted)
		return
	}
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
		s.idle.Stop()
	}
	s.mu.Unlock()
	if taken {
		refuse(w, http.StatusBadRequest, m.ID, "a request with this id is open")
		return
	}
	defer s.leave(own, r.Context().Err)
	if m.IsRequest() {
		go s.conn.Write(m.Encode()) //nolint:errcheck // ended tells of it
	}

	w.Header().Set("Content-Type", eventStream)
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
			ok = event(next.line) && !next.last
		case <-alive.C:
			ok = write(": alive\n\n")
		case <-stopped:
			return
		case <-s.ended:
			return
		case <-r.Context().Done():
			return
		}
	}
}

func (s *session) stop(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, open := range s.streams {
		if open.id == id {
			open.stop()
		}
	}
}

func (s *session) leave(own *stream, dropped func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams = slices.DeleteFunc(s.streams, func(other *stream) bool { return other == own })
	close(own.left)
	switch {
	case len(s.streams) > 0:
	case own.id == "" && dropped() != nil:
		s.idle.Reset(afterStream)
	default:
		s.idle.Reset(idle)
	}
}
