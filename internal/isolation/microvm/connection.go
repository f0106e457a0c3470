package microvm

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/channel"
)

// connection is a machine's two openings. They outlast the sockets beneath
// them, which Firecracker resets at each snapshot.
type connection struct {
	vm            *vm
	control, link *opening
	// received counts what the node has read from control since the guest's token.
	received atomic.Int64
	close    func()
}

// opening is the node's end of a port. It reads from a pipe, and writes to the socket of the moment.
type opening struct {
	net.Conn
	feed net.Conn
	// packets is set if each write is one, and may be lost.
	packets bool
	end     func()

	writing sync.Mutex // is held through a write, and guards sent
	sent    int64

	mu       sync.Mutex // guards the fields below
	socket   net.Conn
	deadline time.Time
}

func newConnection(v *vm, onClose func()) *connection {
	c := &connection{vm: v}
	open := func(packets bool) *opening {
		o := &opening{packets: packets, end: func() { c.close() }}
		o.Conn, o.feed = net.Pipe()
		return o
	}
	c.control, c.link = open(false), open(true)
	c.close = sync.OnceFunc(func() {
		onClose()
		for _, o := range []*opening{c.control, c.link} {
			o.feed.Close()
			o.replace(nil)
		}
		v.close()
	})
	context.AfterFunc(v.alive, c.close)
	return c
}

// replace closes the socket that there was.
func (o *opening) replace(socket net.Conn) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.socket != nil {
		o.socket.Close()
	}
	if o.socket = socket; socket != nil {
		_ = socket.SetWriteDeadline(o.deadline) // the next write says if it is closed
	}
}

func (o *opening) current() net.Conn {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.socket
}

func (o *opening) Write(p []byte) (int, error) {
	o.writing.Lock()
	defer o.writing.Unlock()
	socket := o.current()
	switch {
	case o.packets:
		if socket != nil && len(p) <= channel.MaxPacket {
			_, _ = socket.Write(channel.Frame(append(make([]byte, channel.LengthSize, channel.LengthSize+len(p)), p...)))
		}
		return len(p), nil
	case socket == nil:
		return 0, io.ErrClosedPipe
	}
	n, err := socket.Write(p)
	o.sent += int64(n)
	return n, err
}

func (o *opening) SetWriteDeadline(deadline time.Time) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.deadline = deadline; o.socket != nil {
		return o.socket.SetWriteDeadline(deadline)
	}
	return nil
}

func (o *opening) SetDeadline(deadline time.Time) error {
	return errors.Join(o.SetReadDeadline(deadline), o.SetWriteDeadline(deadline))
}

// Close of the link leaves control as it is, since a template is saved after its gateway has gone.
func (o *opening) Close() error {
	if o.packets {
		o.replace(nil)
	} else {
		o.end()
	}
	return o.Conn.Close()
}

// attach gives both openings new sockets, and then the guest an order with their token.
func (c *connection) attach(ctx context.Context, order channel.Order) error {
	// This also waits until the guest runs, so that it is told the right time, and has reset its old sockets.
	if _, err := c.vm.order(ctx, channel.Order{Detach: true}); err != nil {
		return err
	}
	token := rand.Text()
	for port, o := range map[channel.Port]*opening{channel.Control: c.control, channel.Link: c.link} {
		socket, err := c.vm.monitor.dial(ctx, c.vm, port)
		if err != nil {
			return err
		}
		if _, err := io.WriteString(socket, token); err != nil {
			socket.Close()
			return err
		}
		o.replace(socket)
		go c.receive(o, socket, token)
	}
	order.Resume.Token = token
	_, err := c.vm.order(ctx, order)
	return err
}

func (c *connection) receive(o *opening, socket net.Conn, token string) {
	defer socket.Close()
	in := bufio.NewReaderSize(socket, 32<<10)
	err := channel.SkipPast(in, token)
	// A buffer comes with the first byte, which on most links never does.
	for space := []byte(nil); err == nil; {
		if _, err = in.Peek(1); err != nil {
			break
		}
		if !o.packets {
			data, _ := in.Peek(in.Buffered())
			var n int
			n, err = o.feed.Write(data)
			_, _ = in.Discard(n) // it is all buffered
			c.received.Add(int64(n))
			continue
		}
		if space == nil {
			space = make([]byte, channel.MaxPacket)
		}
		var packet []byte
		if packet, err = channel.ReadPacket(in, space); err == nil {
			_, err = o.feed.Write(packet)
		}
	}
	if !o.packets && o.current() == socket {
		c.close()
	}
}

// hold stops the guest's processes, and returns when no byte of control is on
// its way in either direction. The caller has locked control.writing.
func (c *connection) hold(ctx context.Context) error {
	answer, err := c.vm.order(ctx, channel.Order{Hold: &channel.Hold{Sent: c.control.sent}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, c.vm.patience(guestTimeout))
	defer cancel()
	return c.vm.retry(ctx, func() error {
		if got := c.received.Load(); got != answer.Sent {
			return fmt.Errorf("the guest says that it sent %d bytes, and %d came", answer.Sent, got)
		}
		return nil
	})
}

// detach drops the sockets of a connection that is held.
func (c *connection) detach() {
	c.control.replace(nil)
	c.link.replace(nil)
	c.control.sent = 0
	c.received.Store(0)
}
