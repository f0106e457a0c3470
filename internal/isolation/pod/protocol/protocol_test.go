package protocol

import (
	"bytes"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"testing"

	"pgregory.net/rapid"
)

type recording struct {
	net.Conn
	bytes.Buffer
}

func (r *recording) Read(p []byte) (int, error)  { return r.Buffer.Read(p) }
func (r *recording) Write(p []byte) (int, error) { return r.Buffer.Write(p) }

func TestPacketsKeepTheirBoundsWhateverTheSpace(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		link, sent := &Packets{Conn: new(recording)}, rapid.SliceOf(rapid.SliceOfN(rapid.Byte(), 0, 300)).Draw(t, "packets")
		for _, packet := range sent {
			_, err := link.Write(packet)
			must(t, err)
		}
		for _, packet := range sent {
			space := make([]byte, rapid.IntRange(1, 400).Draw(t, "space"))
			n, err := link.Read(space)
			if want := packet[:min(len(packet), len(space))]; err != nil || !bytes.Equal(space[:n], want) {
				t.Fatalf("read %x, %v for %x", space[:n], err, want)
			}
		}
		if _, err := link.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Fatalf("the end gave %v", err)
		}
	})
}

func TestEachEndTakesOnlyTheOthersKey(t *testing.T) {
	workerKey, worker, _ := ed25519.GenerateKey(nil)
	podKey, pod, _ := ed25519.GenerateKey(nil)
	_, stranger, _ := ed25519.GenerateKey(nil)
	for name, c := range map[string]struct {
		client, server ed25519.PrivateKey
		talk           bool
	}{
		"the two": {worker, pod, true}, "another worker": {stranger, pod, false},
		"another pod": {worker, stranger, false}, "the pod's key, as its worker": {pod, pod, false},
	} {
		client, err := TLS(c.client, podKey)
		must(t, err)
		server, err := TLS(c.server, workerKey)
		must(t, err)
		listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
		must(t, err)
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_, _ = conn.Write([]byte("hello")) // the client tells
				conn.Close()
			}
		}()
		var heard []byte
		if conn, err := tls.Dial("tcp", listener.Addr().String(), client); err == nil {
			heard, _ = io.ReadAll(conn)
			conn.Close()
		}
		if listener.Close(); (string(heard) == "hello") != c.talk {
			t.Errorf("%s: heard %q", name, heard)
		}
	}
}
