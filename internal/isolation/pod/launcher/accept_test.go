package launcher

import (
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
)

func bothEnds(t *testing.T) (listener net.Listener, launcher, worker *tls.Config) {
	workerKey, workers, _ := ed25519.GenerateKey(nil)
	podKey, pods, _ := ed25519.GenerateKey(nil)
	launcher, err := protocol.TLS(pods, workerKey)
	must(t, err)
	worker, err = protocol.TLS(workers, podKey)
	must(t, err)
	listener, err = listen("127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener, launcher, worker
}

func TestAPodThatNoWorkerComesToEnds(t *testing.T) {
	listener, launcher, _ := bothEnds(t)
	if _, err := accept(listener, launcher, time.Millisecond); err == nil || !strings.Contains(err.Error(), "no worker has come") {
		t.Fatal(err)
	}
}

func TestEachStreamIsTakenOnceAndAStrangerHoldsNoneUp(t *testing.T) {
	listener, launcher, worker := bothEnds(t)
	accepted := make(chan [protocol.Streams]*tls.Conn)
	go func() {
		streams, _ := accept(listener, launcher, time.Minute)
		accepted <- streams
	}()
	silent, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	defer silent.Close()
	open := func(stream protocol.Stream, says string) net.Conn {
		conn, err := tls.Dial("tcp", listener.Addr().String(), worker)
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		_, err = conn.Write(append([]byte{byte(stream)}, says...))
		must(t, err)
		return conn
	}
	isClosed := func(conn net.Conn) bool {
		must(t, conn.SetReadDeadline(time.Now().Add(10*time.Second)))
		_, err := conn.Read(make([]byte, 1))
		return errors.Is(err, io.EOF)
	}
	if !isClosed(open(protocol.Streams, "")) {
		t.Error("a stream that does not exist was taken")
	}
	for stream := range protocol.Streams {
		open(stream, string(rune('a'+stream)))
	}
	for stream, conn := range <-accepted {
		said := make([]byte, 1)
		if _, err := conn.Read(said); err != nil || int(said[0]) != 'a'+stream {
			t.Errorf("stream %d has %q, %v", stream, said, err)
		}
		defer conn.Close()
	}
	if !isClosed(open(protocol.Control, "")) {
		t.Error("the worker's key opened a second session")
	}
}
