package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
)

func bare(kind frameType, stream, size uint32) []byte {
	return header{kind, stream, size}.appendTo(nil)
}

func frame(kind frameType, stream uint32, payload []byte) []byte {
	return append(bare(kind, stream, uint32(len(payload))), payload...)
}

func claim(kind Kind, size uint32) []byte {
	return binary.BigEndian.AppendUint32([]byte{byte(kind)}, size)
}

func message(kind Kind, payload string) []byte {
	return append(claim(kind, uint32(len(payload))), payload...)
}

func expectViolation(t *testing.T, err error, words string) {
	t.Helper()
	if !errors.Is(err, ErrProtocol) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want a violation that says %q", err, words)
	}
}

// callScript makes one call, on stream 1, to a guest that answers with script.
func callScript(t *testing.T, script []byte) (*Session, error) {
	host, guest, err := dialScript(nil, Version)
	must(t, err)
	t.Cleanup(host.Close)
	go func() {
		_, _ = guest.Read(make([]byte, maxFrame))
		go func() { _, _ = io.Copy(io.Discard, guest) }()
		_, _ = guest.Write(script)
	}()
	return host, host.Do(t.Context(), Call{Reply: new(Exit)})
}

var closeFirst = bare(frameClose, 1, 0)

type badAnswer struct {
	name   string
	script []byte
	words  string
}

var badFrames = []badAnswer{
	{"opens a stream", frame(frameOpen, 2, message(KindRequest, "{}")), "stream 2 may not be opened"},
	{"opens the caller's stream", frame(frameOpen, 1, message(KindReply, "{}")), "stream 1 may not be opened"},
	{"zero type", bare(0, 1, 0), "unknown frame type 0"},
	{"unknown type", bare(frameClose+1, 1, 0), "unknown frame type 5"},
	{"second hello", hello("12345678", Version), "unknown frame type 255"},
	{"empty data", bare(frameData, 1, 0), "has size 0"},
	{"oversized frame", bare(frameData, 1, maxFrame+1), "has size 262145"},
	{"oversized frame for no stream", bare(frameData, 9, 1<<32-1), "has size 4294967295"},
	{"close with a payload", bare(frameClose, 1, 1), "has size 1"},
	{"no credit", bare(frameCredit, 1, 0), "has size 0"},
	{"false credit", bare(frameCredit, 1, 1000), "handed back more than it sent"},
	{"credit that would overflow", bare(frameCredit, 1, 1<<32-1), "has size 4294967295"},
}

var badMessages = []badAnswer{
	{"oversized", frame(frameData, 1, claim(KindReply, MaxMessage+1)), "over the limit"},
	{"cut in its header", slices.Concat(frame(frameData, 1, []byte{byte(KindReply), 0}), closeFirst), "cut short"},
	{"cut after its header", slices.Concat(frame(frameData, 1, claim(KindReply, 2)), closeFirst), "cut short"},
	{"cut in its payload", slices.Concat(frame(frameData, 1, message(KindReply, "{}")[:6]), closeFirst), "cut short"},
	{"no reply", closeFirst, "without a reply"},
	{"reply is not JSON", frame(frameData, 1, message(KindReply, "{")), "not the JSON"},
	{"reply of another type", frame(frameData, 1, message(KindReply, `{"code": "one"}`)), "not the JSON"},
	{"refusal is not JSON", frame(frameData, 1, message(KindError, "")), "not the JSON"},
	{"out of place", frame(frameData, 1, message(KindStdout, "hello")), "kind 5 is out of place"},
}

func TestABadFrameEndsTheSession(t *testing.T) {
	for _, c := range badFrames {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host, err := callScript(t, c.script)
				expectViolation(t, err, c.words)
				<-host.Done()
				expectViolation(t, host.Err(), c.words)
			})
		})
	}
}

func TestABadMessageEndsOnlyItsCall(t *testing.T) {
	for _, c := range badMessages {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host, err := callScript(t, c.script)
				expectViolation(t, err, c.words)
				synctest.Wait()
				must(t, host.Err())
			})
		})
	}
}

func TestFramesThatCrossACloseAreIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := callScript(t, slices.Concat(
			frame(frameData, 7, []byte("late")), bare(frameCredit, 7, window), bare(frameClose, 7, 0),
			frame(frameData, 1, message(KindReply, "{}"))))
		must(t, err)
	})
}

func TestAWindowMayBeFilledButNotOverrun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, guest, err := dialScript(nil, Version)
		must(t, err)
		stream := open(t, host)
		_, err = guest.Write(bytes.Repeat(frame(frameData, 1, make([]byte, maxFrame)), window/maxFrame))
		must(t, err)
		synctest.Wait()
		must(t, host.Err())

		// Room that the reader has made is not the guest's until it is handed back.
		_, err = stream.Receive()
		must(t, err)
		_, _ = guest.Write(frame(frameData, 1, []byte{0}))
		<-host.Done()
		expectViolation(t, host.Err(), "stream 1 overran its window")
	})
}

func TestAClaimedSizeCostsNoMemory(t *testing.T) {
	script := slices.Concat(frame(frameData, 1, append(claim(KindReply, MaxMessage), "little"...)), closeFirst)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := callScript(t, script)
	runtime.ReadMemStats(&after)
	expectViolation(t, err, "cut short")
	if spent := after.TotalAlloc - before.TotalAlloc; spent > MaxMessage/8 {
		t.Errorf("%d bytes from the guest made the host allocate %d", len(script), spent)
	}
}

func TestAGuestThatStopsReadingIsAtFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, _, err := dialScript(nil, Version)
		must(t, err)
		expectViolation(t, host.Do(t.Context(), Call{}), "stopped reading")
		<-host.Done()
	})
}

func TestAGuestThatDiesInAFrameIsNotAtFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, guest, err := dialScript(nil, Version)
		must(t, err)
		stream := open(t, host)
		_, err = guest.Write(slices.Concat(frame(frameData, 1, claim(KindReply, 9)), bare(frameData, 1, 9), []byte("half")))
		must(t, err)
		guest.Close()
		if _, err := stream.Receive(); !errors.Is(err, ErrClosed) || errors.Is(err, ErrProtocol) {
			t.Errorf("got %v, want ErrClosed alone", err)
		}
	})
}

func FuzzHostReader(f *testing.F) {
	for _, c := range slices.Concat(badFrames, badMessages) {
		f.Add(c.script)
	}
	f.Add(slices.Concat(frame(frameData, 2, message(KindStdout, "hello")), bare(frameCredit, 2, 5),
		frame(frameData, 1, message(KindError, `{"code":"invalid"}`)), frame(frameData, 2, message(KindReply, `{"code":1}`))))
	f.Fuzz(func(t *testing.T, script []byte) {
		host := newSession(bufio.NewReader(bytes.NewReader(script)), io.Discard, new(sync.Mutex))
		streams := []*Stream{open(t, host), open(t, host)}
		must(t, streams[1].Send(KindRequest, []byte("{}")))
		err := host.readFrames()
		if !errors.Is(err, ErrProtocol) && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("the session ended with %v", err)
		}
		if openStreams(host) > len(streams) {
			t.Fatal("the guest opened a stream")
		}
		host.fail(err)

		received := 0
		for _, stream := range streams {
			if stream.received.Len() > window || stream.credit > window {
				t.Fatalf("a stream holds %d bytes, and has %d of credit", stream.received.Len(), stream.credit)
			}
			err := stream.awaitReply(Call{Reply: new(Exit), OnMessage: func(m Message) error {
				received += messageHeaderSize + len(m.Payload)
				return nil
			}})
			if _, refused := errors.AsType[*Error](err); err != nil && !refused && !errors.Is(err, ErrProtocol) && !errors.Is(err, ErrClosed) {
				t.Fatalf("a call ended with %v", err)
			}
		}
		if received > len(script) {
			t.Fatalf("%d bytes became %d", len(script), received)
		}
	})
}
