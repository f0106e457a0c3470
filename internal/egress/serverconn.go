package egress

import (
	"errors"
	"io"
	"net"
	"syscall"
	"time"
)

// blockedWrite is how long a write takes to show that its server is only not reading. A reset ends one at once.
const blockedWrite = time.Second

// serverConn is the far side of a tunnel. The kernel reports a reset or a timeout once, so after
// a write has been told of it a read finds an orderly end, and a cut answer would look whole.
type serverConn struct {
	net.Conn
	// writing is a lock with room for one. It is held during a write, and guards broken.
	writing chan struct{}
	broken  error
}

func (c *serverConn) Write(p []byte) (int, error) {
	c.writing <- struct{}{}
	n, err := c.Conn.Write(p)
	return n, c.endWrite(err)
}

// CloseWrite is a write too, where a proxy is reached over TLS.
func (c *serverConn) CloseWrite() error {
	c.writing <- struct{}{}
	return c.endWrite(closeWrite(c.Conn))
}

func (c *serverConn) endWrite(err error) error {
	// These two say only that the server has gone, which it may have done in order.
	if errno, ok := errors.AsType[syscall.Errno](err); ok && errno != syscall.EPIPE && errno != syscall.ENOTCONN {
		c.broken = err
	}
	<-c.writing
	return err
}

func (c *serverConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err == io.EOF { //nolint:errorlint // only the bare one is an orderly end
		select {
		case c.writing <- struct{}{}:
			defer func() { <-c.writing }()
			if c.broken != nil {
				return n, c.broken
			}
		case <-time.After(blockedWrite):
		}
	}
	return n, err
}
