package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
)

// ErrReset is what a Tunnel gives whose peer left without ending its bytes in order.
var ErrReset = errors.New("the connection was reset")

// Port is a TCP port of the guest.
type Port struct {
	Number uint16 `json:"number"`
	// Addresses are tried in order. If none listens the refusal is CodeNotFound.
	Addresses []netip.Addr `json:"addresses"`
}

// Tunnel is either end of a Dial call. The guest sends Started once it has
// connected. Data then goes both ways, and an empty one ends its direction.
type Tunnel struct {
	stream *Stream
	// left is how much of the current message has not been read.
	left  uint32
	ended bool
}

// Tunnel connects to a port of the guest. The guest's refusal is returned as an *Error.
func (s *Session) Tunnel(ctx context.Context, port Port) (*Tunnel, error) {
	stream, err := s.Open()
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, stream.Close)
	t := &Tunnel{stream: stream}
	if err = stream.SendJSON(KindRequest, Request{Dial: &port}); err == nil || closedByPeer(err) {
		err = t.awaitStart()
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		stream.Close()
		return nil, err
	}
	return t, nil
}

func (t *Tunnel) awaitStart() error {
	kind, size, err := t.readHead()
	if err != nil {
		return err
	}
	if kind == KindStarted && size == 0 {
		return nil
	}
	message := Message{Kind: kind}
	if kind != KindError || size > maxFrame {
		return message.Unexpected()
	}
	message.Payload = make([]byte, size)
	if _, err := io.ReadFull(streamReader{t.stream}, message.Payload); err != nil {
		return reset(err)
	}
	refusal := new(Error)
	if err := message.Decode(refusal); err != nil {
		return err
	}
	return refusal
}

// Accept answers a Dial call for a guest that has connected.
func (s *Stream) Accept() (*Tunnel, error) { return &Tunnel{stream: s}, s.Send(KindStarted, nil) }

func (t *Tunnel) readHead() (Kind, uint32, error) {
	var head [messageHeaderSize]byte
	_, err := io.ReadFull(streamReader{t.stream}, head[:])
	return Kind(head[0]), binary.BigEndian.Uint32(head[1:]), reset(err)
}

// reset keeps a cut from passing for the end of the bytes.
func reset(err error) error {
	if !errors.Is(err, ErrClosed) && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)) {
		return ErrReset
	}
	return err
}

// Read holds no message in memory, so a tunnel costs its window whatever sizes the peer claims.
func (t *Tunnel) Read(p []byte) (int, error) {
	if t.left == 0 && !t.ended {
		kind, size, err := t.readHead()
		if err != nil {
			return 0, err
		}
		if kind != KindData {
			t.stream.Close()
			return 0, Message{Kind: kind}.Unexpected()
		}
		t.left, t.ended = size, size == 0
	}
	if t.ended {
		return 0, io.EOF
	}
	n, err := streamReader{t.stream}.Read(p[:min(len(p), int(t.left))])
	t.left -= uint32(n)
	return n, reset(err)
}

func (t *Tunnel) Write(p []byte) (written int, err error) {
	for written < len(p) {
		size := min(len(p)-written, dataChunk)
		if err := t.stream.Send(KindData, p[written:written+size]); err != nil {
			return written, reset(err)
		}
		written += size
	}
	return written, nil
}

// CloseWrite ends this direction, and leaves the other open.
func (t *Tunnel) CloseWrite() error { return reset(t.stream.Send(KindData, nil)) }

// Close ends both directions. The peer still receives all that was written.
func (t *Tunnel) Close() error {
	t.stream.Close()
	return nil
}

// Context ends when either side closes the tunnel, or the session ends.
func (t *Tunnel) Context() context.Context { return t.stream.Context() }
