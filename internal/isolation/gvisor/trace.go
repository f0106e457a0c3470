package gvisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/trace"
)

const (
	sinkSocket  = "sink.sock"
	traceConfig = "trace.json"
	// handshake is the protocol buffer that names version 1 of the remote sink's set-up.
	handshake = "\x08\x01"

	// readAtOnce is more messages than the socket holds.
	readAtOnce = 1024
	// A rest between reads gathers messages, and makes a flood wait in the guest, on its own CPU time.
	leastRest, mostRest = 5 * time.Millisecond, 100 * time.Millisecond
	restPerWork         = 3
)

// traceReader is the host's end of the socket that package sink writes to.
type traceReader struct {
	to       isolation.TraceReceiver
	listener *net.UnixListener
	// connected is closed when conn and raw are set, or never will be.
	connected chan struct{}
	conn      *net.UnixConn
	raw       syscall.RawConn

	mu      sync.Mutex // is held across a read, and guards the fields below
	greeted bool
	dropped uint32
}

// listenForTrace also returns runsc's flag.
func listenForTrace(place *footprint.Footprint, asked isolation.Tracing) (_ *traceReader, flag string, _ error) {
	socket, file := filepath.Join(place.Dir, sinkSocket), filepath.Join(place.Dir, traceConfig)
	endpoint, _ := json.Marshal(socket) // it is a string
	config := fmt.Appendf(nil, `{"trace_session":{"name":"Default","sinks":[{"name":"remote","config":{"endpoint":%s,"all":%t}}]}}`, endpoint, asked.All)
	if err := os.WriteFile(file, config, 0o600); err != nil {
		return nil, "", err
	}
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, "", err
	}
	r := &traceReader{to: asked.To, listener: listener, connected: make(chan struct{})}
	go r.follow()
	return r, "--pod-init-config=" + file, nil
}

func (r *traceReader) accept() bool {
	defer close(r.connected)
	defer r.listener.Close()
	conn, err := r.listener.AcceptUnix()
	if err != nil {
		return false
	}
	// This is runsc, before there is a guest. If either step fails, so does its start.
	_ = conn.SetDeadline(time.Now().Add(startTimeout))
	_, _ = conn.Read(make([]byte, 64))
	_, _ = conn.Write([]byte(handshake))
	_ = conn.SetDeadline(time.Time{})
	r.conn = conn
	r.raw, _ = conn.SyscallConn() // fails only for a nil connection
	return true
}

func (r *traceReader) follow() {
	for open := r.accept(); open; {
		var work time.Duration
		if r.raw.Read(func(fd uintptr) bool {
			began := time.Now()
			count, ended := r.read(fd)
			open, work = !ended, time.Since(began)
			return count > 0 || ended
		}) != nil {
			return
		}
		if open {
			time.Sleep(min(max(leastRest, restPerWork*work), mostRest))
		}
	}
}

func (r *traceReader) read(fd uintptr) (count int, ended bool) {
	space := logSpace.Get().(*[logRead]byte)
	defer logSpace.Put(space)
	r.mu.Lock()
	defer r.mu.Unlock()
	for ; count < readAtOnce; count++ {
		n, err := unix.Read(int(fd), space[:trace.MaxMessage+1])
		switch {
		case errors.Is(err, unix.EINTR):
		case n < 0:
			return count, !errors.Is(err, unix.EAGAIN)
		case n == 0 && hasHungUp(fd):
			return count, true
		case r.greeted:
			r.take(space[:n])
		default:
			r.greeted = string(space[:n]) == trace.Hello
		}
	}
	return count, false
}

// hasHungUp tells the end of the stream from an empty message, which must not end the trace.
func hasHungUp(fd uintptr) bool {
	state := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
	_, err := unix.Poll(state, 0)
	return err == nil && state[0].Revents != 0
}

func (r *traceReader) take(message []byte) {
	event, err := trace.Parse(message)
	if err != nil {
		r.to.Lost(isolation.LostMalformed, 1)
		return
	}
	if event.Dropped != r.dropped {
		r.to.Lost(isolation.LostInKernel, int64(event.Dropped-r.dropped))
		r.dropped = event.Dropped
	}
	r.to.Take(event)
}

// works reports whether the kernel that runsc has started has the sink. Those of older snapshots do not.
func (r *traceReader) works() bool {
	r.listener.Close()
	<-r.connected
	r.Flush()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.greeted
}

// Flush implements isolation.Trace.
func (r *traceReader) Flush() {
	if r.raw != nil {
		_ = r.raw.Control(func(fd uintptr) { r.read(fd) }) // it is closed when the machine has ended
	}
}

// Close implements isolation.Trace.
func (r *traceReader) Close() {
	r.listener.Close()
	<-r.connected
	if r.Flush(); r.conn != nil {
		r.conn.Close()
	}
}
