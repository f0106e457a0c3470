// Package wire is the protocol between the host and a sandbox's guest agent.
//
// One byte stream carries many flow-controlled streams. The host opens each
// one with a Request, and the guest answers on it with messages. The host
// treats all that it reads as hostile: the guest cannot open a stream, exceed
// a window or send a message of unbounded size.
//
// A snapshot holds a running agent, so the host keeps speaking every released
// Version. New operations and fields need no new version.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Version is the newest protocol version that this build speaks.
const Version = 2

const (
	headerSize = 9
	// maxFrame bounds how long one stream can keep the others waiting.
	maxFrame = 256 << 10
	// window is how much a stream's reader may have to buffer.
	window   = 1 << 20
	maxLarge = 4
	// MaxStreams is how many calls one sandbox can have open.
	MaxStreams = 512
)

// limits returns the session's largest frame, and its window. Those of version
// 1 cost a large file nearly twice the CPU time.
func (s *Session) limits() (frame, ofStream int) {
	if s.version == 1 {
		return 64 << 10, 256 << 10
	}
	return maxFrame, window
}

type frameType uint8

const (
	frameOpen   frameType = iota + 1 // first data of a stream; host to guest only
	frameData                        // further data
	frameCredit                      // size is window handed back; no payload
	frameClose                       // the sender will neither read nor write again
)

// ErrProtocol is wrapped by every error that a peer's bytes cause.
var ErrProtocol = errors.New("protocol violation")

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}

type header struct {
	kind   frameType
	stream uint32
	size   uint32
}

func (h header) appendTo(b []byte) []byte {
	b = append(b, byte(h.kind))
	b = binary.BigEndian.AppendUint32(b, h.stream)
	return binary.BigEndian.AppendUint32(b, h.size)
}

func parseHeader(b []byte) (header, error) {
	h := header{frameType(b[0]), binary.BigEndian.Uint32(b[1:]), binary.BigEndian.Uint32(b[5:])}
	var least, most uint32
	switch h.kind {
	case frameOpen, frameData:
		least, most = 1, maxFrame
	case frameCredit:
		least, most = 1, window
	case frameClose:
	default:
		return h, violation("unknown frame type %d", h.kind)
	}
	if h.size < least || h.size > most {
		return h, violation("frame of type %d has size %d", h.kind, h.size)
	}
	return h, nil
}
