package wire

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"
)

var (
	// ErrClosed is wrapped by the errors of a session that has ended.
	ErrClosed = errors.New("the connection to the guest is closed")
	// ErrTooManyStreams refuses a call past MaxStreams.
	ErrTooManyStreams = fmt.Errorf("more than %d calls are open", MaxStreams)
)

var frameBuffers = sync.Pool{New: func() any { return new([headerSize + maxFrame]byte) }}

// Session is one connection between a host and a guest.
type Session struct {
	version int
	in      *bufio.Reader
	out     io.Writer
	writing *sync.Mutex
	closer  io.Closer     // set on the host
	handle  func(*Stream) // set in the guest
	// large bounds the large messages in the host's memory, whatever number of calls is open.
	large chan struct{}
	done  chan struct{}
	// receiving is passed by each frame.
	receiving sync.Mutex

	// mu guards the fields below. Take it before a Stream's.
	mu      sync.Mutex
	streams map[uint32]*Stream
	lastID  uint32
	err     error
}

func newSession(in *bufio.Reader, out io.Writer, writing *sync.Mutex) *Session {
	return &Session{in: in, out: out, writing: writing, done: make(chan struct{}), streams: map[uint32]*Stream{}}
}

// Version returns the protocol version that both ends speak.
func (s *Session) Version() int { return s.version }

// Done is closed when the session has ended.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err says why the session ended, or is nil.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Close ends the session and all its streams.
func (s *Session) Close() { s.fail(io.ErrClosedPipe) }

// Hold has the host send nothing until release is called. It first waits until
// the guest has read all that was sent, so that a copy of the guest made
// meanwhile is not in the middle of a frame. A guest that reads too slowly loses its session.
func (s *Session) Hold(patience time.Duration) (release func()) {
	overdue := time.AfterFunc(writeTimeout, func() { s.fail(violation("the guest has kept a snapshot waiting for %v", writeTimeout)) })
	s.writing.Lock()
	overdue.Stop()
	if conn, ok := s.closer.(syscall.Conn); ok {
		for deadline := time.Now().Add(patience); unreadBytes(conn) > 0 && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
	}
	return s.writing.Unlock
}

// HoldAnswers passes on nothing from the guest until release is called. So no caller is told of
// work that a snapshot lacks.
func (s *Session) HoldAnswers() (release func()) {
	s.receiving.Lock()
	return s.receiving.Unlock
}

// Open returns a new stream. The guest learns of it with its first message.
func (s *Session) Open() (*Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil, s.err
	}
	if len(s.streams) >= MaxStreams {
		return nil, ErrTooManyStreams
	}
	for s.lastID++; s.streams[s.lastID] != nil; {
		s.lastID++
	}
	stream := newStream(s, s.lastID, frameOpen)
	s.streams[stream.id] = stream
	return stream, nil
}

func (s *Session) fail(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return
	}
	s.err = fmt.Errorf("%w: %w", ErrClosed, cause)
	for _, stream := range s.streams {
		stream.end(s.err)
	}
	clear(s.streams)
	close(s.done)
	if s.closer != nil {
		s.closer.Close()
	}
}

// forget reports whether the stream was still known.
func (s *Session) forget(stream *Stream) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.streams[stream.id] == stream
	if known {
		delete(s.streams, stream.id)
	}
	return known
}

// writeFrame sends a frame in one write, since system calls are dear in a guest.
func (s *Session) writeFrame(h header, parts ...[]byte) error {
	buffer := frameBuffers.Get().(*[headerSize + maxFrame]byte)
	defer frameBuffers.Put(buffer)
	frame := h.appendTo(buffer[:0])
	for _, part := range parts {
		frame = append(frame, part...)
	}

	s.writing.Lock()
	defer s.writing.Unlock()
	select {
	case <-s.done:
	default:
		_, err := s.out.Write(frame)
		if err == nil {
			return nil
		}
		s.fail(err)
	}
	return s.Err()
}

// readFrames never writes and never waits for a stream's reader, so one slow
// call cannot stall the others.
func (s *Session) readFrames() error {
	for {
		raw, err := s.in.Peek(headerSize)
		if err != nil {
			return err
		}
		h, err := parseHeader(raw)
		if err != nil {
			return err // left unread: in a guest it may be the next hello
		}
		_, _ = s.in.Discard(headerSize) // Peek has just buffered it
		s.HoldAnswers()()
		if err := s.receive(h); err != nil {
			return err
		}
	}
}

func (s *Session) receive(h header) error {
	stream, err := s.streamFor(h)
	if err != nil {
		return err
	}
	switch {
	case h.kind == frameOpen || h.kind == frameData:
		buffer := frameBuffers.Get().(*[headerSize + maxFrame]byte)
		defer frameBuffers.Put(buffer)
		if _, err := io.ReadFull(s.in, buffer[:h.size]); err != nil || stream == nil {
			return err
		}
		if h.kind == frameOpen {
			defer func() { go s.handle(stream) }()
		}
		return stream.deliver(buffer[:h.size])
	case stream == nil:
		return nil // it crossed our close
	case h.kind == frameCredit:
		return stream.grant(int(h.size))
	default:
		s.forget(stream)
		stream.end(io.EOF)
		return nil
	}
}

func (s *Session) streamFor(h header) (*Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stream := s.streams[h.stream]
	if s.err != nil || h.kind != frameOpen {
		return stream, s.err
	}
	if s.handle == nil || stream != nil {
		return nil, violation("stream %d may not be opened", h.stream)
	}
	stream = newStream(s, h.stream, frameData)
	s.streams[h.stream] = stream
	return stream, nil
}
