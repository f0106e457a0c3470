package wire

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

// Most tests run in a synctest bubble, where a hang or a leak fails at once.

type cleaner interface {
	failer
	Cleanup(func())
}

func soon() time.Time { return time.Now().Add(time.Minute) }

// connect returns a host whose guest runs handle for each stream, and then closes it.
func connect(t cleaner, handle func(*Stream)) *Session {
	hostEnd, guestEnd := net.Pipe()
	go func() {
		_ = NewListener(guestEnd).Serve(func(stream *Stream) {
			defer stream.Close()
			handle(stream)
		})
	}()
	host, err := Dial(hostEnd, soon())
	must(t, err)
	t.Cleanup(host.Close)
	return host
}

func echo(stream *Stream) {
	for {
		message, err := stream.Receive()
		if err != nil || stream.Send(message.Kind, message.Payload) != nil {
			return
		}
	}
}

func open(t failer, host *Session) *Stream {
	t.Helper()
	stream, err := host.Open()
	must(t, err)
	return stream
}

func roundTrip(stream *Stream, sent Message) error {
	if err := stream.Send(sent.Kind, sent.Payload); err != nil {
		return err
	}
	got, err := stream.Receive()
	if err == nil && (got.Kind != sent.Kind || !bytes.Equal(got.Payload, sent.Payload)) {
		return fmt.Errorf("%d bytes of kind %d came back as %d other bytes of kind %d", len(sent.Payload), sent.Kind, len(got.Payload), got.Kind)
	}
	return err
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func openStreams(s *Session) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.streams)
}

func TestMessagesOfAnySizeSurviveConcurrentStreams(t *testing.T) {
	data := noise(3 * window)
	// Most are small, since the race detector makes each byte dear.
	edges := rapid.SampledFrom(append(make([]int, 12), 4096, maxFrame, maxFrame, window/2, window, 2*window, 0))
	sizes := rapid.Custom(func(t *rapid.T) int {
		edge := edges.Draw(t, "edge")
		return max(0, edge+rapid.IntRange(-2*messageHeaderSize, 300).Draw(t, "past"))
	})
	rapid.Check(t, func(t *rapid.T) {
		plan := rapid.SliceOfN(rapid.SliceOfN(sizes, 1, 4), 1, 8).Draw(t, "sizes")
		rapid.SyncTest(t, func(t *rapid.T) {
			host := connect(t, echo)
			results := make(chan error, len(plan))
			for i, sizes := range plan {
				stream := open(t, host)
				go func() {
					defer stream.Close()
					var err error
					for j, size := range sizes {
						err = errors.Join(err, roundTrip(stream, Message{Kind(i + j), data[i*100+j:][:size]}))
					}
					results <- err
				}()
			}
			for range plan {
				must(t, <-results)
			}
		})
	})
}

func TestTheLargestMessagePassesAndALargerOneIsNotSent(t *testing.T) {
	host := connect(t, func(stream *Stream) {
		if message, err := stream.Receive(); err == nil {
			_ = stream.Send(KindReply, fmt.Append(nil, len(message.Payload)))
		}
	})
	stream, payload := open(t, host), make([]byte, MaxMessage+1)
	if err := stream.Send(KindData, payload); err == nil {
		t.Fatal("a message over the limit was sent")
	}
	must(t, stream.Send(KindData, payload[:MaxMessage]))
	reply, err := stream.Receive()
	must(t, err)
	if string(reply.Payload) != fmt.Sprint(MaxMessage) {
		t.Errorf("the guest got %s bytes, want %d", reply.Payload, MaxMessage)
	}
}

func TestConcurrentSendersDoNotMixTheirMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const senders, size = 6, 2*maxFrame + 7
		stream := open(t, connect(t, echo))
		for i := range byte(senders) {
			go func() { _ = stream.Send(Kind(i), bytes.Repeat([]byte{i}, size)) }()
		}
		for range senders {
			message, err := stream.Receive()
			must(t, err)
			if !bytes.Equal(message.Payload, bytes.Repeat([]byte{byte(message.Kind)}, size)) {
				t.Errorf("message %d holds another's bytes", message.Kind)
			}
		}
	})
}

func TestAStalledStreamStallsOnlyItsSender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count, size = 2 * window / 1024, 1024 - messageHeaderSize
		var sent atomic.Int64
		host := connect(t, func(stream *Stream) {
			first, _ := stream.Receive()
			if first.Kind != KindRequest {
				_ = stream.Send(first.Kind, first.Payload)
				return
			}
			for sent.Load() < count && stream.Send(KindStdout, make([]byte, size)) == nil {
				sent.Add(1)
			}
		})
		stalled := open(t, host)
		must(t, stalled.Send(KindRequest, nil))
		synctest.Wait()
		if got := sent.Load(); got != window/1024 {
			t.Fatalf("%d KiB were sent to a reader that takes none, want one window", got)
		}

		must(t, roundTrip(open(t, host), Message{KindData, noise(2 * window)}))

		for range count {
			_, err := stalled.Receive()
			must(t, err)
		}
		if _, err := stalled.Receive(); !errors.Is(err, io.EOF) {
			t.Errorf("after the last message came %v, want EOF", err)
		}
	})
}

func TestCloseDeliversWhatWasSentAndFreesABlockedSender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leave := make(chan struct{})
		stream := open(t, connect(t, func(stream *Stream) {
			_ = stream.Send(KindStdout, []byte("last words"))
			<-leave
		}))
		time.AfterFunc(time.Second, func() { close(leave) })
		if err := stream.Send(KindData, make([]byte, 2*window)); !errors.Is(err, io.EOF) {
			t.Errorf("the sender got %v, want EOF", err)
		}
		if message, err := stream.Receive(); err != nil || string(message.Payload) != "last words" {
			t.Errorf("got %q, %v", message.Payload, err)
		}
		if stream.Context().Err() == nil {
			t.Error("the stream's context has not ended")
		}
	})
}

func TestStreamsAreLimitedAndTheirPlacesReused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := connect(t, echo)
		first := open(t, host)
		for range MaxStreams - 1 {
			open(t, host)
		}
		if _, err := host.Open(); !errors.Is(err, ErrTooManyStreams) {
			t.Fatalf("got %v, want ErrTooManyStreams", err)
		}
		first.Close()
		must(t, roundTrip(open(t, host), Message{Kind: KindData}))
	})
}

func TestStreamIDsWrapPastThoseInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := connect(t, echo)
		old := open(t, host)
		must(t, roundTrip(old, Message{Kind: KindData}))
		host.lastID = 1<<32 - 2
		for range 4 {
			must(t, roundTrip(open(t, host), Message{KindData, []byte("new")}))
		}
		must(t, roundTrip(old, Message{KindData, []byte("old")}))
	})
}

func TestClosingASessionEndsEveryCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := connect(t, func(stream *Stream) { <-stream.Context().Done() })
		results := make(chan error)
		for _, call := range []Call{{}, {Upload: bytes.NewReader(make([]byte, 2*window))}} {
			go func() { results <- host.Do(t.Context(), call) }()
		}
		synctest.Wait()
		host.Close()
		for _, err := range []error{<-results, <-results, host.Do(t.Context(), Call{})} {
			if !errors.Is(err, ErrClosed) || errors.Is(err, ErrProtocol) {
				t.Errorf("got %v, want ErrClosed alone", err)
			}
		}
	})
}

func TestCallsThatRaceTheirCancellationLeaveNothingOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var handlers atomic.Int64
		host := connect(t, func(stream *Stream) {
			handlers.Add(1)
			defer handlers.Add(-1)
			echo(stream) // never replies, so only the host's close ends it
		})
		reason := errors.New("the caller left")
		var calls sync.WaitGroup
		for i := range 200 {
			ctx, cancel := context.WithCancelCause(t.Context())
			calls.Go(func() {
				call := Call{Upload: bytes.NewReader(make([]byte, i%3*100)), OnMessage: func(Message) error {
					cancel(reason)
					return nil
				}}
				if err := host.Do(ctx, call); !errors.Is(err, reason) {
					t.Errorf("got %v, want the cause of the cancellation", err)
				}
			})
			if i%2 == 0 {
				calls.Go(func() { cancel(reason) })
			}
		}
		calls.Wait()
		synctest.Wait()
		if openStreams(host) != 0 || handlers.Load() != 0 {
			t.Errorf("%d streams are open on the host, and %d in the guest", openStreams(host), handlers.Load())
		}
		must(t, roundTrip(open(t, host), Message{Kind: KindData}))
	})
}

func TestACancelledCallNeverReachesTheGuest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := connect(t, func(*Stream) { t.Error("the guest was given the call") })
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := host.Do(ctx, Call{}); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		synctest.Wait()
	})
}

// countUpload replies with the size of an upload that arrives whole.
func countUpload(stream *Stream) {
	_, err := stream.Receive()
	for total := 0; err == nil; {
		var chunk Message
		if chunk, err = stream.Receive(); err == nil && len(chunk.Payload) == 0 {
			_ = stream.SendJSON(KindReply, total)
			return
		}
		total += len(chunk.Payload)
	}
}

func TestUploadsArriveWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := connect(t, countUpload)
		for _, size := range []int{0, 1, dataChunk, dataChunk + 1, 3 * window} {
			got := -1
			must(t, host.Do(t.Context(), Call{Upload: iotest.DataErrReader(bytes.NewReader(make([]byte, size))), Reply: &got}))
			if got != size {
				t.Errorf("%d bytes of %d arrived", got, size)
			}
		}
	})
}

func TestAnUploadWhoseSourceFailsEndsWithThatError(t *testing.T) {
	for _, failure := range []error{io.ErrUnexpectedEOF, fmt.Errorf("reading the next part: %w", io.EOF)} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			source := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(failure))
			if err := connect(t, countUpload).Do(ctx, Call{Upload: source}); !errors.Is(err, failure) {
				t.Errorf("got %v, want %v", err, failure)
			}
		})
	}
}

func TestARefusalInTheMiddleOfAnUploadIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		want := Error{CodeNoSpace, "the disk is full"}
		host := connect(t, func(stream *Stream) { _ = stream.SendJSON(KindError, want) })
		err := host.Do(t.Context(), Call{Upload: bytes.NewReader(make([]byte, 4*window))})
		if got, ok := errors.AsType[*Error](err); !ok || *got != want {
			t.Errorf("got %v, want %v", err, want)
		}
	})
}

func TestMessagesReachTheCallerInOrderUntilItRefusesOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := connect(t, func(stream *Stream) {
			for _, kind := range []Kind{KindStarted, KindStdout, KindStderr, KindStdout, KindReply} {
				_ = stream.Send(kind, nil)
			}
		})
		enough := errors.New("enough")
		var got []Kind
		err := host.Do(t.Context(), Call{OnMessage: func(message Message) error {
			if got = append(got, message.Kind); message.Kind == KindStderr {
				return enough
			}
			return nil
		}})
		if !errors.Is(err, enough) || !slices.Equal(got, []Kind{KindStarted, KindStdout, KindStderr}) {
			t.Errorf("got kinds %v, and %v", got, err)
		}
	})
}
