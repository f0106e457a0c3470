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

// serverConn is the far side of a tunnel. The kernel reports a reset once, so after a
// write has been told of it a read finds an orderly end, and a cut answer would look whole.
type serverConn struct {
	net.Conn
	// writing is a lock with room for one. It is held during a write, and guards reset.
	writing chan struct{}
	reset   error
}

func (c *serverConn) Write(p []byte) (int, error) {
	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	n, err := c.Conn.Write(p)
	if errors.Is(err, syscall.ECONNRESET) { // a reset that follows the server's FIN is EPIPE
		c.reset = err
	}
	return n, err
}

func (c *serverConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err == io.EOF { //nolint:errorlint // only the bare one is an orderly end
		select {
		case c.writing <- struct{}{}:
			defer func() { <-c.writing }()
			if c.reset != nil {
				return n, c.reset
			}
		case <-time.After(blockedWrite):
		}
	}
	return n, err
}

func (c *serverConn) CloseWrite() error { return closeWrite(c.Conn) }
