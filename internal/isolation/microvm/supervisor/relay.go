package supervisor

import (
	"bufio"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/channel"
)

const (
	// inputChunk is less than the agent reads at once, and outputChunk the most that it can
	// write, since the kernel doubles a buffer's size. Its socket cuts off a message that does not fit.
	inputChunk  = 64 << 10
	outputChunk = 2 * socketBuffer
)

// relay joins the agent's socket and the network device, which last, to connections that do not.
// Its methods are for the goroutine that obeys orders.
type relay struct {
	agent *os.File
	tun   *tun

	// turn is taken to write to control, and kept while output is held.
	turn    chan struct{}
	held    bool
	control stream
	sent    int64

	received atomic.Int64
	reading  sync.WaitGroup

	linkMu sync.Mutex // is held to write to link, and to change it
	link   stream
}

func startRelay(agent *os.File, device *tun) *relay {
	r := &relay{agent: agent, tun: device, turn: make(chan struct{}, 1), held: true}
	r.turn <- struct{}{}
	go r.sendControl()
	go r.sendPackets()
	return r
}

func (r *relay) sendControl() {
	for space := make([]byte, outputChunk); ; {
		n, err := r.agent.Read(space)
		if err != nil {
			return // the machine ends with the agent
		}
		r.turn <- struct{}{}
		if r.control != nil {
			n, _ = r.control.Write(space[:n]) // a host that is gone misses nothing
			r.sent += int64(n)
		}
		<-r.turn
	}
}

func (r *relay) sendPackets() {
	for space := make([]byte, tunHeaderSize+channel.MaxPacket); ; {
		n, err := r.tun.Read(space)
		if err != nil {
			return
		}
		r.linkMu.Lock()
		if r.link != nil {
			_, _ = r.link.Write(channel.Frame(space[tunHeaderSize-channel.LengthSize : n])) // packets may be lost
		}
		r.linkMu.Unlock()
	}
}

func (r *relay) receiveControl(in io.Reader) {
	for space := make([]byte, inputChunk); ; {
		n, err := in.Read(space)
		if err == nil {
			_, err = r.agent.Write(space[:n])
		}
		if err != nil {
			return
		}
		r.received.Add(int64(n))
	}
}

func (r *relay) receivePackets(in io.Reader) {
	for space := make([]byte, tunHeaderSize+channel.MaxPacket); ; {
		packet, err := channel.ReadPacket(in, space[tunHeaderSize:])
		if err != nil {
			return
		}
		r.tun.deliver(space[:tunHeaderSize+len(packet)])
	}
}

// awaitInput returns once the agent has been given so much.
func (r *relay) awaitInput(total int64, patience time.Duration) error {
	for deadline := time.Now().Add(patience); r.received.Load() < total; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("the agent does not read")
		}
	}
	return nil
}

// holdOutput returns how much the host has been sent, which then stays so.
func (r *relay) holdOutput(patience time.Duration) (int64, error) {
	if !r.held {
		select {
		case r.turn <- struct{}{}:
			r.held = true
		case <-time.After(patience):
			return 0, errors.New("the host does not read")
		}
	}
	return r.sent, nil
}

func (r *relay) releaseOutput() {
	if r.held {
		r.held = false
		<-r.turn
	}
}

// detach drops the connections, and leaves output held.
func (r *relay) detach() {
	past := time.Unix(1, 0)
	_ = r.agent.SetWriteDeadline(past)
	for _, conn := range []stream{r.control, r.link} {
		if conn != nil {
			_ = conn.SetDeadline(past)
			defer conn.Close()
		}
	}
	r.reading.Wait()
	_ = r.agent.SetWriteDeadline(time.Time{})
	if !r.held {
		r.turn <- struct{}{}
	}
	r.linkMu.Lock()
	defer r.linkMu.Unlock()
	r.held, r.control, r.link, r.sent = true, nil, nil, 0
	r.received.Store(0)
}

// abandon ends the agent's session with a host that may have died halfway through a frame.
func (r *relay) abandon() {
	r.detach()
	if raw, err := r.agent.SyscallConn(); err == nil {
		// An empty message reads as the end.
		_ = raw.Write(func(fd uintptr) bool { return !errors.Is(unix.Send(int(fd), nil, 0), unix.EAGAIN) })
	}
}

func (r *relay) attach(ports map[channel.Port]port, token string, patience time.Duration) error {
	r.detach()
	deadline := time.Now().Add(patience)
	control, controlIn, err := greet(ports[channel.Control], token, deadline)
	if err != nil {
		return err
	}
	link, linkIn, err := greet(ports[channel.Link], token, deadline)
	if err != nil {
		control.Close()
		return err
	}
	r.linkMu.Lock()
	defer r.linkMu.Unlock()
	r.control, r.link = control, link
	r.reading.Go(func() { r.receiveControl(controlIn) })
	r.reading.Go(func() { r.receivePackets(linkIn) })
	return nil
}

// greet passes over connections and bytes until it finds the token, and sends that back.
func greet(p port, token string, deadline time.Time) (stream, io.Reader, error) {
	_ = p.SetDeadline(deadline) // every port can be polled
	for time.Now().Before(deadline) {
		conn, err := p.accept()
		if err != nil {
			return nil, nil, err
		}
		in := bufio.NewReader(conn)
		if conn.SetDeadline(deadline) == nil && channel.SkipPast(in, token) == nil {
			if _, err := io.WriteString(conn, token); err == nil {
				return conn, in, conn.SetDeadline(time.Time{})
			}
		}
		conn.Close()
	}
	return nil, nil, os.ErrDeadlineExceeded
}
