package wasmguest

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	wasi "github.com/tetratelabs/wazero/experimental/sys"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	outletSize = 60 << 10
	// flushDelay joins small writes, and lets all of a short run reach the host in one.
	flushDelay = 2 * time.Millisecond
	// inletDepth is how many pieces of input may wait.
	inletDepth = 4
)

// outlet carries output to the streams that watch it. A slow one slows the writer.
type outlet struct {
	mu       sync.Mutex // guards the fields below, and orders what is sent
	watchers []*wire.Stream
	kind     wire.Kind
	pending  []byte
	timer    *time.Timer // set while a flush is due
}

// watch sends first, if there is one, before any output.
func (o *outlet) watch(stream *wire.Stream, first []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queueLocked()
	if o.watchers = append(o.watchers, stream); first != nil {
		_ = stream.Queue(wire.KindStarted, first) // its caller sees a closed stream
		o.flushSoonLocked()
	}
}

// leave queues what is pending, for the stream's reply to carry.
func (o *outlet) leave(stream *wire.Stream) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queueLocked()
	if o.watchers = slices.DeleteFunc(o.watchers, func(s *wire.Stream) bool { return s == stream }); len(o.watchers) == 0 && o.timer != nil {
		o.timer.Stop()
		o.timer = nil
	}
}

// write takes output, which it may join to the last, or else a whole message.
func (o *outlet) write(kind wire.Kind, data []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.watchers) == 0 {
		return
	}
	if kind != o.kind || len(o.pending)+len(data) > outletSize {
		o.queueLocked()
	}
	if o.kind, o.pending = kind, append(o.pending, data...); !(wire.Message{Kind: kind}).IsOutput() {
		o.queueLocked()
		o.pending = nil // it may be large
	}
	o.flushSoonLocked()
}

func (o *outlet) queueLocked() {
	if len(o.pending) > 0 {
		for _, watcher := range o.watchers {
			_ = watcher.Queue(o.kind, o.pending) // one that has gone leaves by itself
		}
		o.pending = o.pending[:0]
	}
}

func (o *outlet) flushSoonLocked() {
	if o.timer != nil {
		return
	}
	o.timer = time.AfterFunc(flushDelay, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.timer = nil
		o.queueLocked()
		for _, watcher := range o.watchers {
			_ = watcher.Flush()
		}
	})
}

var errInputClosed = errors.New("the input is closed")

// inlet is a pipe to a process.
type inlet struct {
	owner  *process
	pieces chan []byte
	closed chan struct{}
	close  func()
	// unread belongs to the owner.
	unread []byte
}

func newInlet() *inlet {
	in := &inlet{pieces: make(chan []byte, inletDepth), closed: make(chan struct{})}
	in.close = sync.OnceFunc(func() { close(in.closed) })
	return in
}

// send keeps data.
func (in *inlet) send(ctx context.Context, data []byte) error {
	select {
	case <-in.closed:
		return errInputClosed
	default:
	}
	select {
	case in.pieces <- data:
		return nil
	case <-in.closed:
		return errInputClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// await reports whether a read would not have to wait.
func (in *inlet) await(timeout <-chan time.Time) bool {
	if len(in.unread) == 0 && len(in.pieces) == 0 {
		select {
		case in.unread = <-in.pieces:
		case <-in.closed:
		case <-in.owner.ctx.Done():
			in.owner.endIfKilled()
		case <-timeout:
			return false
		}
	}
	if len(in.unread) == 0 && len(in.pieces) > 0 {
		in.unread = <-in.pieces
	}
	return true
}

func (in *inlet) Read(p []byte) (int, error) {
	if in.await(nil); len(in.unread) == 0 {
		return 0, io.EOF
	}
	n := copy(p, in.unread)
	in.unread = in.unread[n:]
	return n, nil
}

// Poll implements wasi.Pollable.
func (in *inlet) Poll(flag wasi.Pflag, milliseconds int32) (bool, wasi.Errno) {
	if flag != wasi.POLLIN {
		return false, wasi.ENOTSUP
	}
	select {
	case <-in.closed:
		return true, 0
	default:
	}
	if milliseconds < 0 {
		return in.await(nil), 0
	}
	timeout := time.Duration(milliseconds) * time.Millisecond
	ready := in.await(time.After(timeout))
	if !ready {
		in.owner.clock.passed += timeout
	}
	return ready, 0
}
