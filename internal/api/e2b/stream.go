package e2b

import (
	"net/http"
	"sync"
	"time"
)

// flushDelay lets pieces that come together go out together, which saves both
// ends a wake-up for each. The last piece never waits.
const flushDelay = 2 * time.Millisecond

// responseStream is an answer that is written piece by piece. Its status goes
// out with the first piece, so that a refusal before that can have its own.
type responseStream struct {
	w           http.ResponseWriter
	contentType string

	mu sync.Mutex // guards w, and the fields below
	// keepalive writes a piece that means nothing, after each interval of silence.
	keepalive *time.Timer
	interval  time.Duration
	// flush is set while pieces wait.
	flush   *time.Timer
	begun   bool
	stopped bool
}

func newResponseStream(w http.ResponseWriter, contentType string, interval time.Duration, filler func() []byte) *responseStream {
	s := &responseStream{w: w, contentType: contentType, interval: interval}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keepalive = time.AfterFunc(interval, func() { _ = s.write(filler()) })
	return s
}

func (s *responseStream) write(piece []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return http.ErrAbortHandler
	}
	s.keepalive.Reset(s.interval)
	if len(piece) == 0 {
		return nil
	}
	if !s.begun {
		s.begun = true
		s.w.Header().Set("Content-Type", s.contentType)
		s.w.Header().Set("X-Accel-Buffering", "no")
	}
	if s.flush == nil {
		s.flush = time.AfterFunc(flushDelay, s.flushNow)
	}
	_, err := s.w.Write(piece)
	return err
}

func (s *responseStream) flushNow() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flush = nil; !s.stopped {
		_ = http.NewResponseController(s.w).Flush() // the next write fails too
	}
}

// stop ends the keepalives, and reports whether anything was written. From
// then on the handler has the writer to itself.
func (s *responseStream) stop() (begun bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	s.keepalive.Stop()
	return s.begun
}
