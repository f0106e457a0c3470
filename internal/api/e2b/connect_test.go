package e2b

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

func TestFramesReadBackInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		texts := rapid.SliceOf(rapid.String()).Draw(t, "texts")
		var stream bytes.Buffer
		for _, text := range texts {
			stream.Write(Frame(0, text))
		}
		from := iotest.OneByteReader(&stream)
		for _, want := range texts {
			var got string
			if err := readMessage(from, &got); err != nil || got != want {
				t.Fatalf("got %q, %v; want %q", got, err, want)
			}
		}
		if _, _, err := ReadFrame(from); !errors.Is(err, io.EOF) {
			t.Fatalf("after the last frame came %v", err)
		}
	})
}

var badStreams = map[string]fault.Kind{
	"\x00\x00\x00":            fault.Invalid,
	"\x00\x00\x00\x00\x05":    fault.Invalid,
	"\x00\x00\x00\x00\x05{}":  fault.Invalid,
	"\x00\x00\x00\x00\x01{":   fault.Invalid,
	"\x00\x00\x00\x00\x02[]":  fault.Invalid,
	"\x01\x00\x00\x00\x02{}":  fault.Unsupported,
	"\x00\xff\xff\xff\xff":    fault.TooLarge,
	`{"process": "unframed"}`: fault.TooLarge,
}

func TestABadStreamIsTheCallersFault(t *testing.T) {
	for stream, kind := range badStreams {
		if err := readMessage(bytes.NewReader([]byte(stream)), &struct{}{}); !fault.Is(err, kind) {
			t.Errorf("%q gave %v, want a fault of kind %s", stream, err, kind)
		}
	}
}

func FuzzReadFrame(f *testing.F) {
	f.Add(slices.Concat(Frame(0, map[string]int{"pid": 1}), endFrame(nil), endFrame(&ConnectError{Code: "internal", Message: "failed"})))
	for stream := range badStreams {
		f.Add([]byte(stream))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		var read []byte
		for from := bytes.NewReader(stream); ; {
			flags, payload, err := ReadFrame(from)
			if err != nil {
				_, isFault := fault.As(err)
				if whole := bytes.Equal(read, stream); whole != errors.Is(err, io.EOF) || whole == isFault || !bytes.HasPrefix(stream, read) {
					t.Fatalf("the frames make up %q, and then came %v", read, err)
				}
				return
			}
			read = append(binary.BigEndian.AppendUint32(append(read, flags), uint32(len(payload))), payload...)
		}
	})
}
