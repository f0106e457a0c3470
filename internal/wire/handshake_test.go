package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

func hello(nonce string, version uint16) []byte {
	return binary.BigEndian.AppendUint16([]byte(magic+nonce), version)
}

// dialScript greets a guest that sends stale, and then a hello of that version.
func dialScript(stale []byte, version uint16) (*Session, net.Conn, error) {
	hostEnd, guestEnd := net.Pipe()
	go func() {
		greeting := make([]byte, helloSize)
		if _, err := io.ReadFull(guestEnd, greeting); err == nil {
			_, _ = guestEnd.Write(slices.Concat(stale, hello(string(greeting[len(magic):][:nonceSize]), version)))
		}
	}()
	host, err := Dial(hostEnd, soon())
	return host, guestEnd, err
}

// leftovers are what an earlier session may have left in a socket.
func leftovers(t *rapid.T, also ...[]byte) []byte {
	pieces := append(also, frame(frameData, 1, []byte("output")), frame(frameData, 1, []byte("output"))[:11], []byte(magic[:5]),
		make([]byte, 4070)) // nearly fills the host's buffer
	piece := rapid.OneOf(rapid.SampledFrom(pieces), rapid.SliceOf(rapid.Byte()))
	return bytes.Join(rapid.SliceOf(piece).Draw(t, "stale"), nil)
}

func TestTheHostSkipsStaleBytesAndAnswersToEarlierHosts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		stale := leftovers(t, hello("earlier!", 99), []byte(magic))
		rapid.SyncTest(t, func(t *rapid.T) {
			host, _, err := dialScript(stale, Version)
			must(t, err)
			defer host.Close()
			synctest.Wait()
			must(t, host.Err())
		})
	})
}

func TestTheGuestSkipsStaleBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var out bytes.Buffer
		in := bytes.NewReader(append(leftovers(t), hello("12345678", Version)...))
		err := NewListener(struct {
			io.Reader
			io.Writer
		}{in, &out}).Serve(echo)
		if !errors.Is(err, io.EOF) || !bytes.Equal(out.Bytes(), hello("12345678", Version)) {
			t.Fatalf("the guest answered %q, and ended with %v", out.Bytes(), err)
		}
	})
}

func TestASecondHelloEndsTheFirstSessionAndStartsAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hostEnd, guestEnd := net.Pipe()
		streams := make(chan *Stream, 2)
		go func() {
			listener := NewListener(guestEnd)
			for errors.Is(listener.Serve(func(stream *Stream) { streams <- stream; echo(stream) }), ErrProtocol) {
			}
		}()
		// The first host opens stream 1, and goes without reading the answer.
		_, err := hostEnd.Write(hello("earlier!", Version))
		must(t, err)
		_, err = io.ReadFull(hostEnd, make([]byte, helloSize))
		must(t, err)
		_, err = hostEnd.Write(frame(frameOpen, 1, message(KindData, "for the first host")))
		must(t, err)
		abandoned := <-streams
		synctest.Wait()

		host, err := Dial(hostEnd, soon())
		must(t, err)
		defer host.Close()
		must(t, roundTrip(open(t, host), Message{KindData, []byte("for the second")}))
		if err := abandoned.Send(KindData, nil); !errors.Is(err, ErrClosed) {
			t.Errorf("a stream of the first session gave %v, want ErrClosed", err)
		}
	})
}

func TestTheHostRefusesAVersionThatItDoesNotSpeak(t *testing.T) {
	for _, version := range []uint16{0, Version + 1} {
		_, guest, err := dialScript(nil, version)
		expectViolation(t, err, "the guest speaks version")
		if _, err := guest.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the connection was left open: %v", err)
		}
	}
}

func TestTheGuestOffersANewerHostItsOwnVersion(t *testing.T) {
	var out bytes.Buffer
	_ = NewListener(struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(hello("12345678", Version+5)), &out}).Serve(echo)
	if want := hello("12345678", Version); !bytes.Equal(out.Bytes(), want) {
		t.Errorf("got %q, want %q", out.Bytes(), want)
	}
}

func TestTheHostGivesUpOnAGuestThatNeverGreets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hostEnd, guestEnd := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, guestEnd) }()
		if _, err := Dial(hostEnd, soon()); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a silent guest gave %v", err)
		}
		_, _, err := dialScript(make([]byte, maxStale), Version)
		expectViolation(t, err, "no hello")
	})
}

func TestAGuestOfTheFirstVersionIsSentNoMoreThanItTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, guest, err := dialScript(nil, 1)
		must(t, err)
		defer host.Close()
		go func() { _ = open(t, host).Send(KindData, make([]byte, window)) }()
		for range 4 {
			frame := make([]byte, headerSize+64<<10)
			_, err := io.ReadFull(guest, frame)
			must(t, err)
			if h, _ := parseHeader(frame); h.size != 64<<10 {
				t.Fatalf("a frame has %d bytes", h.size)
			}
		}
		must(t, guest.SetReadDeadline(time.Now().Add(time.Second)))
		if n, _ := guest.Read(make([]byte, 1)); n != 0 {
			t.Fatal("the host sent more than 256 KiB without credit")
		}
	})
}
