package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
)

const messageHeaderSize = 5

// MaxMessage is the size of the largest message: a cell's result, with room
// for its envelope.
const MaxMessage = 17 << 20

// Stream is one call. Any goroutine may send; one at a time may receive.
type Stream struct {
	session *Session
	id      uint32
	ctx     context.Context
	cancel  context.CancelFunc

	maxFrame, window int

	// holdsLarge is set from receiving a large message until the next is asked for.
	holdsLarge atomic.Bool

	// sending keeps a message's frames together, and guards the two below.
	sending   sync.Mutex
	nextFrame frameType
	queued    []byte

	// mu guards the fields below.
	mu       sync.Mutex
	changed  sync.Cond
	received bytes.Buffer
	consumed int // read, and not yet handed back as credit
	credit   int
	err      error // io.EOF once the peer has closed
}

func newStream(session *Session, id uint32, first frameType) *Stream {
	s := &Stream{session: session, id: id, nextFrame: first}
	s.maxFrame, s.window = session.limits()
	s.credit = s.window
	s.changed.L = &s.mu
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Context ends when either side closes the stream, or the session ends.
func (s *Stream) Context() context.Context { return s.ctx }

// Close abandons the stream. The peer still receives all that was sent.
func (s *Stream) Close() {
	s.end(io.ErrClosedPipe)
	s.releaseLarge()
	if !s.session.forget(s) {
		return
	}
	// The close must not overtake an opening frame that is being written.
	s.sending.Lock()
	defer s.sending.Unlock()
	if s.nextFrame != frameOpen {
		_ = s.session.writeFrame(header{kind: frameClose, stream: s.id}) // a failure ends the session
	}
}

// Send sends one message, waiting while the peer's window is full.
func (s *Stream) Send(kind Kind, payload []byte) error { return s.send(kind, payload, false) }

func (s *Stream) send(kind Kind, payload []byte, last bool) error {
	if len(payload) > MaxMessage {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", len(payload), MaxMessage)
	}
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.sendLocked(appendHead(s.queued, kind, payload), payload, last)
}

func appendHead(to []byte, kind Kind, payload []byte) []byte {
	return binary.BigEndian.AppendUint32(append(to, byte(kind)), uint32(len(payload)))
}

// Queue is Send, but a small message waits for the next Send or Flush. Each
// write wakes the peer, which then takes a CPU from the code that is running.
func (s *Stream) Queue(kind Kind, payload []byte) error {
	s.sending.Lock()
	fits := len(s.queued)+len(payload) < s.maxFrame/2
	if fits {
		s.queued = append(appendHead(s.queued, kind, payload), payload...)
	}
	s.sending.Unlock()
	if fits {
		return nil
	}
	return s.Send(kind, payload)
}

// Flush sends what is queued.
func (s *Stream) Flush() error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.sendLocked(s.queued, nil, false)
}

func (s *Stream) sendLocked(head, payload []byte, last bool) error {
	s.queued = nil
	for len(head)+len(payload) > 0 {
		size, err := s.reserve(min(len(head)+len(payload), s.maxFrame))
		if err != nil {
			return err
		}
		ofHead := min(size, len(head))
		h := header{s.nextFrame, s.id, uint32(size)}
		var closing []byte
		if last && size == len(head)+len(payload) && s.session.forget(s) {
			closing = header{kind: frameClose, stream: s.id}.appendTo(nil)
		}
		if err := s.session.writeFrame(h, head[:ofHead], payload[:size-ofHead], closing); err != nil {
			return err
		}
		s.nextFrame, head, payload = frameData, head[ofHead:], payload[size-ofHead:]
	}
	return nil
}

// SendJSON sends value as one message.
func (s *Stream) SendJSON(kind Kind, value any) error { return s.sendJSON(kind, value, false) }

// Finish is SendJSON and Close in one write, which spares both ends a wake-up.
func (s *Stream) Finish(kind Kind, value any) error {
	defer s.Close()
	return s.sendJSON(kind, value, true)
}

// QueueJSON is Queue for a value.
func (s *Stream) QueueJSON(kind Kind, value any) error {
	payload, err := encodeJSON(value)
	if err != nil {
		return err
	}
	return s.Queue(kind, payload)
}

func (s *Stream) sendJSON(kind Kind, value any, last bool) error {
	payload, err := encodeJSON(value)
	if err != nil {
		return err
	}
	return s.send(kind, payload, last)
}

func encodeJSON(value any) ([]byte, error) {
	var payload bytes.Buffer
	encoder := json.NewEncoder(&payload)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return payload.Bytes(), err
}

// Receive returns the next message, or io.EOF when the peer has closed.
func (s *Stream) Receive() (Message, error) {
	s.releaseLarge()
	var head [messageHeaderSize]byte
	if _, err := io.ReadFull(streamReader{s}, head[:]); err != nil {
		return Message{}, truncation(err)
	}
	size := int(binary.BigEndian.Uint32(head[1:]))
	if size > MaxMessage {
		return Message{}, violation("a message of %d bytes is over the limit of %d", size, MaxMessage)
	}
	if size > maxPlain && s.session.large != nil {
		select {
		case s.session.large <- struct{}{}:
			s.holdsLarge.Store(true)
		case <-s.ctx.Done(): // then only what is in the window is left to read
		}
	}
	// The size is only a claim, so memory follows the bytes that really come.
	payload := make([]byte, 0, min(size, maxFrame))
	for len(payload) < size {
		have := len(payload)
		payload = append(payload, make([]byte, min(size-have, maxFrame))...)
		if _, err := io.ReadFull(streamReader{s}, payload[have:]); err != nil {
			if errors.Is(err, io.EOF) && !errors.Is(err, ErrClosed) {
				err = io.ErrUnexpectedEOF
			}
			return Message{}, truncation(err)
		}
	}
	return Message{Kind(head[0]), payload}, nil
}

func (s *Stream) releaseLarge() {
	if s.holdsLarge.Swap(false) {
		<-s.session.large
	}
}

func truncation(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, ErrClosed) {
		return violation("a message was cut short")
	}
	return err
}

type streamReader struct{ *Stream }

func (s streamReader) Read(p []byte) (int, error) {
	s.mu.Lock()
	for s.received.Len() == 0 && s.err == nil {
		s.changed.Wait()
	}
	if s.received.Len() == 0 {
		defer s.mu.Unlock()
		return 0, s.err
	}
	n, _ := s.received.Read(p)
	s.consumed += n
	handBack := 0
	if s.consumed >= s.window/2 && s.err == nil {
		handBack, s.consumed = s.consumed, 0
	}
	s.mu.Unlock()
	if handBack > 0 {
		_ = s.session.writeFrame(header{frameCredit, s.id, uint32(handBack)}) // a failure ends the session
	}
	return n, nil
}

func (s *Stream) reserve(want int) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.credit == 0 && s.err == nil {
		s.changed.Wait()
	}
	if s.err != nil {
		return 0, s.err
	}
	size := min(want, s.credit)
	s.credit -= size
	return size, nil
}

func (s *Stream) deliver(data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.received.Len()+s.consumed+len(data) > s.window {
		return violation("stream %d overran its window", s.id)
	}
	s.received.Write(data)
	s.changed.Broadcast()
	return nil
}

func (s *Stream) grant(credit int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.credit+credit > s.window {
		return violation("stream %d was handed back more than it sent", s.id)
	}
	s.credit += credit
	s.changed.Broadcast()
	return nil
}

func (s *Stream) end(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = err
	}
	s.changed.Broadcast()
	s.cancel()
}
