package wire

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"pgregory.net/rapid"
)

func TestATunnelGivesExactlyTheBytesAndEndsInOrderOnlyIfTheyDid(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.IntRange(1, 2*window), 0, 4).Draw(t, "sizes")
		ending := rapid.SampledFrom([]error{nil, ErrReset, ErrProtocol}).Draw(t, "ending")
		var sent []byte
		for i, size := range sizes {
			sent = append(sent, bytes.Repeat([]byte{byte(i)}, size)...)
		}
		host := connect(t, func(stream *Stream) {
			_, _ = stream.Receive()
			tunnel, _ := stream.Accept()
			received, _ := io.ReadAll(tunnel)
			for _, size := range sizes {
				_ = stream.Send(KindData, received[:size])
				received = received[size:]
			}
			if ending == nil {
				_ = tunnel.CloseWrite()
			} else if errors.Is(ending, ErrProtocol) {
				_ = stream.Send(KindStdout, nil)
			}
		})
		tunnel, err := host.Tunnel(t.Context(), Port{})
		must(t, err)
		defer tunnel.Close()
		_, err = tunnel.Write(sent)
		must(t, errors.Join(err, tunnel.CloseWrite()))
		if got, err := io.ReadAll(tunnel); !bytes.Equal(got, sent) || !errors.Is(err, ending) {
			t.Fatalf("got %d of %d bytes and %v, want %v", len(got), len(sent), err, ending)
		}
	})
}

func TestATunnelDoesNotOpenOnAnythingButStarted(t *testing.T) {
	for _, answer := range []Message{{KindData, nil}, {KindStarted, []byte("x")}, {KindError, []byte("{")}, {KindError, make([]byte, 2*maxFrame)}} {
		host := connect(t, func(stream *Stream) { _ = stream.Send(answer.Kind, answer.Payload) })
		if _, err := host.Tunnel(t.Context(), Port{}); !errors.Is(err, ErrProtocol) {
			t.Errorf("kind %d gave %v", answer.Kind, err)
		}
	}
}
