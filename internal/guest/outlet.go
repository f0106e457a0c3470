package guest

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// sink takes a piece of output, which it must not keep. Blocking slows the writer.
type sink func(kind wire.Kind, data []byte)

var readBuffers = sync.Pool{New: func() any { return new([60 << 10]byte) }}

// outlet reads a child's stdout, stderr or terminal until the last writer has closed it.
// With no sink it discards, so that a background process never blocks or gets
// SIGPIPE because its command has returned.
type outlet struct {
	kind  wire.Kind
	file  *os.File
	raw   syscall.RawConn
	ended chan struct{}

	mu   sync.Mutex // orders reads, and guards sink
	sink sink
}

func newOutlet(kind wire.Kind, file *os.File) *outlet {
	raw, _ := file.SyscallConn() // fails only for a nil file
	return &outlet{kind: kind, file: file, raw: raw, ended: make(chan struct{})}
}

func (o *outlet) pump() {
	defer o.file.Close()
	defer runtime.Gosched() // a command's answer need not wait for that
	defer close(o.ended)
	_ = o.raw.Read(func(fd uintptr) (ended bool) {
		for reads := 0; ; reads++ {
			o.mu.Lock()
			// Only the runtime's monitor thread could take the CPU from an endless flood, and a quiet read lets it sleep.
			n, err := o.forward(int(fd), reads < 2)
			o.mu.Unlock()
			if n <= 0 && !errors.Is(err, unix.EINTR) {
				return !errors.Is(err, unix.EAGAIN)
			}
		}
	})
}

// flush forwards what has been written so far, and does not wait for more.
func (o *outlet) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = o.raw.Control(func(fd uintptr) { // fails once all has been read
		left := pendingBytes(fd)
		if o.kind == wire.KindTerminal {
			left = terminalBuffer // it owns up to one page only
		}
		for left > 0 {
			n, _ := o.forward(int(fd), true)
			if n <= 0 {
				return
			}
			left -= n
		}
	})
}

func (o *outlet) forward(fd int, quietly bool) (n int, err error) {
	buffer := readBuffers.Get().(*[60 << 10]byte)
	defer readBuffers.Put(buffer)
	if quietly {
		n, err = quietIO(unix.SYS_READ, fd, buffer[:])
	} else {
		n, err = unix.Read(fd, buffer[:])
	}
	if n > 0 && o.sink != nil {
		o.sink(o.kind, buffer[:n])
	}
	return n, err
}

func (o *outlet) redirect(to sink) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sink = to
}
