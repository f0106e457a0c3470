package wire

import (
	"bytes"
	"context"
	"io"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

func TestAFileOfAnySizeCrossesWholeInBothDirections(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		content := noise(max(0, rapid.IntRange(0, 5).Draw(t, "frames")*dataChunk+rapid.IntRange(-2, 2).Draw(t, "more")))
		host := connect(t, func(stream *Stream) {
			var kept bytes.Buffer
			_, _ = stream.Receive()
			err := stream.ReceiveAll(func(piece []byte) error {
				_, err := kept.Write(piece)
				return err
			})
			if err == nil && stream.SendAll(iotest.DataErrReader(&kept)) == nil {
				_ = stream.Finish(KindReply, nil)
			}
		})
		var returned []byte
		must(t, host.Do(context.Background(), Call{
			Request: Request{ReadFile: &Path{}}, Upload: iotest.HalfReader(bytes.NewReader(content)),
			OnMessage: func(message Message) error {
				returned = append(returned, message.Payload...)
				return nil
			},
		}))
		if !bytes.Equal(returned, content) {
			t.Fatalf("%d bytes came back as %d others", len(content), len(returned))
		}
	})
}

func TestAPieceOfAFileThatIsTooLargeOrCutShortIsAViolation(t *testing.T) {
	for words, sent := range map[string][]byte{"piece of a file": claim(KindData, dataChunk+1), "cut short": claim(KindData, 1)} {
		stream := newStream(new(Session), 1, frameData)
		stream.received.Write(sent)
		stream.end(io.EOF)
		expectViolation(t, stream.ReceiveAll(func([]byte) error { return nil }), words)
	}
}
