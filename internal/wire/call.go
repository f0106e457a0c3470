package wire

import (
	"context"
	"encoding/binary"
	"io"
	"slices"
	"sync"
)

// dataChunk is how much of a file fits in one frame.
const dataChunk = maxFrame - messageHeaderSize

// batchSize is how much of a file is read or written at once.
const batchSize = 4 * dataChunk

var batches = sync.Pool{New: func() any { return new([batchSize]byte) }}

// maxPlain bounds what is decoded into values, which take many times its size.
const maxPlain = 2 << 20

// Call is the host's side of one operation.
type Call struct {
	Request Request
	// Upload, if set, is sent after the request as Data, up to an empty one.
	Upload io.Reader
	// OnMessage, if set, receives all that precedes the reply. It must not keep the payload of Data.
	OnMessage func(Message) error
	// Reply, if set, is where the reply is decoded to.
	Reply any
}

// Do runs a call to its end. The guest's refusal is returned as an *Error.
func (s *Session) Do(ctx context.Context, call Call) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	stream, err := s.Open()
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()

	err = stream.SendJSON(KindRequest, call.Request)
	if err == nil && call.Upload != nil {
		err = stream.upload(call.Upload)
	}
	// A guest that closed early has left its reason in the stream.
	if err == nil || closedByPeer(err) {
		err = stream.awaitReply(call)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func closedByPeer(err error) bool {
	return err == io.EOF //nolint:errorlint // a broken session's error may wrap an EOF, and so may an upload's
}

// SendAll sends all of source as Data. It fills each frame, since a frame costs
// a guest far more than its bytes do.
func (s *Stream) SendAll(source io.Reader) error {
	buffer := batches.Get().(*[batchSize]byte)
	defer batches.Put(buffer)
	for {
		var filled int
		var readErr error
		for filled < dataChunk && readErr == nil {
			var n int
			n, readErr = source.Read(buffer[filled:])
			filled += n
		}
		for chunk := range slices.Chunk(buffer[:filled], dataChunk) {
			if err := s.Send(KindData, chunk); err != nil {
				return err
			}
		}
		if readErr == io.EOF { //nolint:errorlint // only the bare one is an orderly end
			return nil
		}
		if readErr != nil {
			return readErr
		}
	}
}

// ReceiveAll hands an upload to write in large pieces, which write must not
// keep. It calls write at least once, unless the upload fails first.
func (s *Stream) ReceiveAll(write func(piece []byte) error) error {
	buffer := batches.Get().(*[batchSize]byte)
	defer batches.Put(buffer)
	for filled := 0; ; {
		message, err := s.receiveInto(buffer[filled:])
		if err != nil {
			return err
		}
		if message.Kind != KindData {
			return message.Unexpected()
		}
		filled += len(message.Payload)
		if last := len(message.Payload) == 0; last || batchSize-filled < dataChunk {
			if err := write(buffer[:filled]); err != nil || last {
				return err
			}
			filled = 0
		}
	}
}

// receiveInto is Receive, but puts Data in a buffer that can hold any frame's.
// Otherwise most of a transfer's time goes to the garbage collector.
func (s *Stream) receiveInto(buffer []byte) (Message, error) {
	if !s.awaitsData() {
		return s.Receive()
	}
	var head [messageHeaderSize]byte
	_, err := io.ReadFull(streamReader{s}, head[:])
	if err != nil {
		return Message{}, truncation(err)
	}
	size := binary.BigEndian.Uint32(head[1:])
	if size > dataChunk {
		return Message{}, violation("a piece of a file has %d bytes", size)
	}
	if _, err = io.ReadFull(streamReader{s}, buffer[:size]); closedByPeer(err) {
		err = io.ErrUnexpectedEOF
	}
	return Message{KindData, buffer[:size]}, truncation(err)
}

// awaitsData waits for the next message, and reports whether it is Data.
func (s *Stream) awaitsData() bool {
	s.releaseLarge()
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.received.Len() == 0 && s.err == nil {
		s.changed.Wait()
	}
	return s.received.Len() > 0 && Kind(s.received.Bytes()[0]) == KindData
}

func (s *Stream) upload(source io.Reader) error {
	if err := s.SendAll(source); err != nil {
		return err
	}
	return s.Send(KindData, nil)
}

func (s *Stream) awaitReply(call Call) error {
	receive := s.Receive
	if call.Request.ReadFile != nil || call.Request.ReadRange != nil {
		buffer := frameBuffers.Get().(*[headerSize + maxFrame]byte)
		defer frameBuffers.Put(buffer)
		receive = func() (Message, error) { return s.receiveInto(buffer[:]) }
	}
	for {
		message, err := receive()
		switch {
		case closedByPeer(err):
			return violation("a call ended without a reply")
		case err != nil:
			return err
		case len(message.Payload) > maxPlain && message.Kind != KindResult && message.Kind != KindRaised:
			return violation("a message of kind %d has %d bytes", message.Kind, len(message.Payload))
		case message.Kind == KindReply && call.Reply == nil:
			return nil
		case message.Kind == KindReply:
			return message.Decode(call.Reply)
		case message.Kind == KindError:
			refusal := new(Error)
			if err := message.Decode(refusal); err != nil {
				return err
			}
			return refusal
		case call.OnMessage == nil:
			return message.Unexpected()
		}
		if err := call.OnMessage(message); err != nil {
			return err
		}
	}
}
