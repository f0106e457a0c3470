package node

import (
	"bytes"
	"encoding/json"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

var (
	started = message(wire.KindStarted, `{"pid": 7}`)
	reply   = message(wire.KindReply, "{}")
)

func ignore(wire.Message) error { return nil }

func watch(t *testing.T, n *testNode, id string) (exit wire.Exit, output string, err error) {
	exit, err = n.Watch(t.Context(), id, wire.Request{Start: &wire.Command{}}, Watcher{
		Started: func(int) error { return nil },
		Output:  func(m wire.Message) error { output += string(m.Payload); return nil },
	})
	return exit, output, err
}

func TestABrokenConnectionEndsOnlyItsSandbox(t *testing.T) {
	for cause, breakIt := range map[Cause]func(net.Conn){
		GuestFault: func(guest net.Conn) { _, _ = guest.Write([]byte("this is no frame")) },
		Crashed:    func(guest net.Conn) { guest.Close() },
	} {
		synctest.Test(t, func(t *testing.T) {
			n := newTestNode(t)
			guest := n.add(t, "broken", silent)
			n.add(t, "neighbour", sending(reply))
			inFlight := make(chan error)
			go func() { inFlight <- n.Do(t.Context(), "broken", wire.Call{}) }()
			synctest.Wait()

			breakIt(guest)
			expectEnded(t, <-inFlight, cause)
			if got := n.causes("broken"); !slices.Equal(got, []Cause{cause}) {
				t.Errorf("the ends reported are %v, want %s", got, cause)
			}
			if err := n.Do(t.Context(), "broken", wire.Call{}); !fault.Is(err, fault.Gone) {
				t.Errorf("a later call got %v", err)
			}
			must(t, n.Do(t.Context(), "neighbour", wire.Call{}))
			must(t, n.Kill("neighbour"))
			n.expectEmpty(t)
		})
	}
}

func TestAMessageOutOfPlaceFailsOnlyItsCall(t *testing.T) {
	for name, messages := range map[string][]wire.Message{
		"output before the start": {message(wire.KindStdout, "early"), started, reply},
		"two starts":              {started, started, reply},
		"a start with no process": {message(wire.KindStarted, `{"pid": -1}`), reply},
		"a start that is no JSON": {message(wire.KindStarted, "{"), reply},
		"a cell's result":         {started, message(wire.KindResult, "{}"), reply},
		"an unknown kind":         {started, message(200, ""), reply},
		"an exit that is no JSON": {started, message(wire.KindReply, "0 ok")},
		"no exit":                 {started},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := newTestNode(t)
				n.add(t, "s", sending(messages...))
				_, output, err := watch(t, n, "s")
				if !fault.Is(err, fault.Guest) || !strings.Contains(err.Error(), "guest agent gave a bad answer") || output != "" {
					t.Errorf("got %q, %v", output, err)
				}
				synctest.Wait()
				if causes := n.causes("s"); causes != nil {
					t.Errorf("the sandbox ended with %v", causes)
				}
			})
		})
	}
}

func TestAGuestsRefusalBecomesABoundedFault(t *testing.T) {
	for _, c := range []struct {
		refusal wire.Error
		kind    fault.Kind
		words   string
	}{
		{wire.Error{Code: wire.CodeNotFound, Message: "no file 100%d"}, fault.NotFound, "no file 100%d"},
		{wire.Error{Code: wire.CodeNoSpace, Message: "no space"}, fault.NoSpace, "no space: it filled the disk limit of 1GiB"},
		{wire.Error{Code: wire.Code(fault.Gone), Message: "forged"}, fault.Guest, "forged"},
		{wire.Error{Code: wire.CodeInvalid, Message: strings.Repeat("€", maxGuestMessage)}, fault.Invalid, "€?"},
	} {
		n := newTestNode(t)
		n.add(t, "s", func(stream *wire.Stream, _ wire.Request) { _ = stream.SendJSON(wire.KindError, c.refusal) })
		err := n.Do(t.Context(), "s", wire.Call{})
		if f, ok := fault.As(err); !ok || f.Kind != c.kind || !strings.Contains(f.Message, c.words) ||
			len(f.Message) > maxGuestMessage || !utf8.ValidString(f.Message) {
			t.Errorf("the code %s gave %.100v", c.refusal.Code, err)
		}
	}
}

func TestAGuestCannotInventALimit(t *testing.T) {
	for claimed, want := range map[string]wire.Limit{"memory": wire.LimitMemory, "output": "", "words of its own": ""} {
		n := newTestNode(t)
		limit, _ := json.Marshal(claimed)
		n.add(t, "s", sending(started, message(wire.KindReply, `{"limit": `+string(limit)+`, "died": {"limit": `+string(limit)+`}}`)))
		exit, _, err := watch(t, n, "s")
		must(t, err)
		end, err := n.Execute(t.Context(), "s", wire.Cell{}, ignore)
		must(t, err)
		if exit.Limit != want || end.Limit != want || end.Died.Limit != want {
			t.Errorf("%q became %q for a command, %q for a cell and %q for its kernel", claimed, exit.Limit, end.Limit, end.Died.Limit)
		}
	}
}

func TestACommandPastTheOutputLimitIsCutAndKilled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTestNode(t)
		signals := make(chan wire.Signal, 1)
		n.add(t, "s", func(stream *wire.Stream, request wire.Request) {
			if request.Signal != nil {
				signals <- *request.Signal
				sending(reply)(stream, request)
				return
			}
			sending(started, message(wire.KindStdout, "123456"), message(wire.KindStderr, "789012"), reply)(stream, request)
		})
		exit, output, err := watch(t, n, "s")
		if err != nil || exit.Limit != wire.LimitOutput || output != "1234567890" {
			t.Errorf("got %+v, %q, %v", exit, output, err)
		}
		if signal := <-signals; signal.PID != 7 || signal.Number != 9 {
			t.Errorf("the guest was sent %+v", signal)
		}
	})
}

func TestACellThatSendsEmptyMessagesForEverIsInterrupted(t *testing.T) {
	for _, kind := range []wire.Kind{wire.KindStdout, wire.KindStarted, wire.KindResult} {
		synctest.Test(t, func(t *testing.T) {
			n := newTestNode(t)
			interrupted := make(chan struct{})
			n.add(t, "s", func(stream *wire.Stream, _ wire.Request) {
				for range 100 {
					_ = stream.Send(kind, nil)
				}
				<-stream.Context().Done()
				close(interrupted)
			})
			if end, err := n.Execute(t.Context(), "s", wire.Cell{}, ignore); err != nil || end.Limit != wire.LimitOutput {
				t.Errorf("got %+v, %v", end, err)
			}
			<-interrupted
			if causes := n.causes("s"); causes != nil {
				t.Errorf("the sandbox ended with %v", causes)
			}
		})
	}
}

func TestTheMeterPassesExactlyTheStartOfTheOutput(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1, 40).Draw(t, "limit")
		pieces := rapid.SliceOf(rapid.SliceOfN(rapid.Byte(), 1, 16)).Draw(t, "pieces")
		meter := outputMeter{int64(limit)}
		var got []byte
		var err error
		for i := 0; i < len(pieces) && err == nil; i++ {
			err = meter.pass(wire.Message{Kind: wire.KindStdout, Payload: pieces[i]}, func(m wire.Message) error {
				got = append(got, m.Payload...)
				return nil
			})
		}
		all := bytes.Join(pieces, nil)
		if !bytes.Equal(got, all[:min(len(all), limit)]) || errors.Is(err, errOutputLimit) != (len(all) > limit) {
			t.Fatalf("of %q it passed %q, and gave %v", all, got, err)
		}
	})
}

func TestTheMeterNeverPassesPartOfAResult(t *testing.T) {
	meter := outputMeter{5}
	err := meter.pass(message(wire.KindResult, `{"text": "long"}`), func(m wire.Message) error {
		t.Errorf("it passed %q", m.Payload)
		return nil
	})
	if !errors.Is(err, errOutputLimit) {
		t.Errorf("got %v", err)
	}
}
