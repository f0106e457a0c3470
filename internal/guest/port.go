package guest

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// lastWrites is how long a server has to read what the host sent before it left.
const lastWrites = time.Second

// dial joins the stream to a port until the host closes it.
func dial(stream *wire.Stream, port wire.Port) error {
	conn, err := connect(stream.Context(), port)
	if err != nil {
		return err
	}
	defer conn.Close()
	tunnel, err := stream.Accept()
	if err != nil {
		return err
	}
	defer context.AfterFunc(stream.Context(), func() { _ = conn.SetWriteDeadline(time.Now().Add(lastWrites)) })()
	go func() {
		if _, err := io.Copy(tunnel, conn); err != nil || tunnel.CloseWrite() != nil {
			tunnel.Close()
		}
	}()
	// A server that has stopped reading may still be answering.
	if _, err := io.Copy(conn, tunnel); err == nil {
		_ = conn.CloseWrite()
	}
	<-stream.Context().Done()
	return nil
}

func connect(ctx context.Context, port wire.Port) (*net.TCPConn, error) {
	dialer := net.Dialer{KeepAlive: -1} // its probes would keep an idle guest at work
	for _, address := range port.Addresses {
		conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(address, port.Number))
		if err == nil {
			return conn, nil
		}
		if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENOMEM) {
			return nil, wire.Errorf(wire.CodeExhausted, "%v", err)
		}
	}
	return nil, wire.Errorf(wire.CodeNotFound, "nothing listens on port %d", port.Number)
}
