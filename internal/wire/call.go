package wire

import (
	"context"
	"io"
)

// dataChunk is how much of a file fits in one frame.
const dataChunk = maxFrame - messageHeaderSize

// maxPlain bounds what is decoded into values, which take many times its size.
const maxPlain = 2 << 20

// Call is the host's side of one operation.
type Call struct {
	Request Request
	// Upload, if set, is sent after the request as Data, up to an empty one.
	Upload io.Reader
	// OnMessage, if set, receives all that precedes the reply.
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

// SendAll sends all of source as Data.
func (s *Stream) SendAll(source io.Reader) error {
	buffer := frameBuffers.Get().(*[headerSize + maxFrame]byte)
	defer frameBuffers.Put(buffer)
	for {
		n, err := source.Read(buffer[:dataChunk])
		if n > 0 {
			if err := s.Send(KindData, buffer[:n]); err != nil {
				return err
			}
		}
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (s *Stream) upload(source io.Reader) error {
	if err := s.SendAll(source); err != nil {
		return err
	}
	return s.Send(KindData, nil)
}

func (s *Stream) awaitReply(call Call) error {
	for {
		message, err := s.Receive()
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
