package egress

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

// guestConn is the guest's side of a flow. Every byte of egress passes here, and is counted.
type guestConn struct {
	net.Conn
	flow     *flow
	endpoint tcpip.Endpoint
	// unread is what was looked at before it was known who should read it.
	unread []byte

	sent, received atomic.Int64
	closing        sync.Once
	closed         chan struct{}
}

func (c *guestConn) Read(p []byte) (int, error) {
	if len(c.unread) > 0 || len(p) == 0 {
		n := copy(p, c.unread)
		c.unread = c.unread[n:]
		return n, nil
	}
	meter := &c.flow.gateway.meter
	if p = meter.portion(p); len(p) == 0 {
		return 0, c.overTotal()
	}
	n, err := c.Conn.Read(p)
	c.sent.Add(int64(n))
	if err == nil {
		err = meter.spend(c.flow.ctx, n)
	}
	return n, err
}

func (c *guestConn) Write(p []byte) (written int, err error) {
	meter := &c.flow.gateway.meter
	for written < len(p) && err == nil {
		portion := meter.portion(p[written:])
		if len(portion) == 0 {
			return written, c.overTotal()
		}
		if err = meter.spend(c.flow.ctx, len(portion)); err == nil {
			var n int
			n, err = c.Conn.Write(portion)
			written += n
			c.received.Add(int64(n))
		}
	}
	return written, err
}

func (c *guestConn) overTotal() error {
	denial := c.flow.gateway.totalSpent(c.flow.to.String())
	if c.flow.ctx.Err() == nil {
		c.flow.deny(denial)
		c.flow.cancel()
	}
	return denial
}

// peek returns the first bytes without taking them, or none if none come in time.
func (c *guestConn) peek(patience time.Duration) []byte {
	first := make([]byte, 4096)
	_ = c.SetReadDeadline(time.Now().Add(patience))
	n, _ := c.Read(first)
	_ = c.SetReadDeadline(time.Time{})
	c.unread = first[:n]
	return c.unread
}

// CloseWrite ends one direction, unless the flow was cut: that must not pass for an orderly end.
func (c *guestConn) CloseWrite() error {
	if err := c.flow.ctx.Err(); err != nil {
		return err
	}
	return c.Conn.(*gonet.TCPConn).CloseWrite()
}

// Close leaves the endpoint to linger, which sends what is queued.
func (c *guestConn) Close() error {
	c.closing.Do(func() {
		close(c.closed)
		_ = c.SetDeadline(time.Now())
		_ = c.CloseWrite()
	})
	return nil
}

// linger waits until the guest has taken all that was sent. Until then the
// connection holds memory, and so still counts against the cap.
func (c *guestConn) linger() {
	sending := []tcp.EndpointState{tcp.StateEstablished, tcp.StateCloseWait, tcp.StateFinWait1, tcp.StateClosing, tcp.StateLastAck}
	for pause := time.Millisecond; slices.Contains(sending, tcp.EndpointState(c.endpoint.State())); pause = min(2*pause, time.Second) {
		select {
		case <-c.flow.ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// closeWrite ends one direction of a connection that can do so.
func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

var copyBuffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// pass copies one direction, and passes its end on without ending the other.
func pass(to net.Conn, from io.Reader) error {
	buffer := copyBuffers.Get().(*[128 << 10]byte)
	defer copyBuffers.Put(buffer)
	// The wrappers hide ReadFrom and WriteTo, which would bring a smaller buffer.
	if _, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, buffer[:]); err != nil {
		return err
	}
	_ = closeWrite(to) // the other direction reports a peer that has gone
	return nil
}
