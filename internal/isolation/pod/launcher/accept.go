package launcher

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
)

const handshakeTimeout = 10 * time.Second

func readEnvironment() (*tls.Config, time.Duration, error) {
	seed, _ := hex.DecodeString(os.Getenv(protocol.SeedVariable)) // a bad one is short
	worker, _ := hex.DecodeString(os.Getenv(protocol.WorkerKeyVariable))
	patience, err := time.ParseDuration(os.Getenv(protocol.PatienceVariable))
	if err != nil || len(seed) != ed25519.SeedSize || len(worker) != ed25519.PublicKeySize {
		return nil, 0, fmt.Errorf("%s, %s and %s are not as a front sets them", protocol.SeedVariable, protocol.WorkerKeyVariable, protocol.PatienceVariable)
	}
	config, err := protocol.TLS(ed25519.NewKeyFromSeed(seed), worker)
	return config, patience, err
}

func listen(address string) (net.Listener, error) {
	return (&net.ListenConfig{KeepAliveConfig: protocol.KeepAlive}).Listen(context.Background(), "tcp", address)
}

// bufferedConn reads many TLS records in one call, once its peer is known to be worth a buffer.
type bufferedConn struct {
	net.Conn
	in *bufio.Reader
}

func (c *bufferedConn) Read(space []byte) (int, error) {
	if c.in == nil {
		return c.Conn.Read(space)
	}
	return c.in.Read(space)
}

// accept returns the worker's first connection for each stream. All others are closed, until the listener is.
func accept(listener net.Listener, config *tls.Config, patience time.Duration) (streams [protocol.Streams]*tls.Conn, _ error) {
	type arrival struct {
		stream protocol.Stream
		conn   *tls.Conn
	}
	arrivals, over := make(chan arrival), make(chan struct{})
	defer close(over)
	greet := func(raw net.Conn) {
		buffered := &bufferedConn{Conn: raw}
		conn, first := tls.Server(buffered, config), make([]byte, 1)
		_ = raw.SetDeadline(time.Now().Add(handshakeTimeout)) // the read sees a closed connection
		if _, err := io.ReadFull(conn, first); err == nil && protocol.Stream(first[0]) < protocol.Streams && raw.SetDeadline(time.Time{}) == nil {
			buffered.in = bufio.NewReaderSize(raw, receiveBuffer)
			select {
			case arrivals <- arrival{protocol.Stream(first[0]), conn}:
				return
			case <-over:
			}
		}
		raw.Close()
	}
	go func() {
		for raw, err := listener.Accept(); err == nil; raw, err = listener.Accept() {
			go greet(raw)
		}
	}()
	timeout := time.After(patience)
	for missing := len(streams); missing > 0; {
		select {
		case <-timeout:
			return streams, fmt.Errorf("no worker has come within %s", patience)
		case a := <-arrivals:
			if streams[a.stream] != nil {
				a.conn.Close()
				continue
			}
			streams[a.stream] = a.conn
			missing--
		}
	}
	return streams, nil
}
