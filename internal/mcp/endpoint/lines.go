package endpoint

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
)

// takeStdout returns stdout, and sends to stderr whatever else is written there from now on.
func takeStdout() (io.Writer, error) {
	protocol, err := unix.FcntlInt(1, unix.F_DUPFD_CLOEXEC, 3)
	if err == nil {
		err = unix.Dup2(2, 1)
	}
	if err != nil {
		return nil, fmt.Errorf("taking over stdout: %w", err)
	}
	// A client that has died takes stderr with it, and there is still cleaning up to do.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	return os.NewFile(uintptr(protocol), "stdout"), nil
}

// lineWriter writes whole lines, for several goroutines.
type lineWriter struct {
	mu sync.Mutex
	to io.Writer
}

func (w *lineWriter) write(line []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, err := w.to.Write(append(line, '\n'))
	return err
}

// linesOf yields a client's lines, and itself refuses one that is too long.
func linesOf(in io.Reader, out *lineWriter) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for lines := bufio.NewReaderSize(in, 64<<10); ; {
			line, err := gateway.ReadLine(lines, MaxMessage)
			if errors.Is(err, gateway.ErrTooLarge) {
				_ = out.write(encodeRefusal(gateway.CodeInvalidRequest, err.Error())) // the next write fails too
			} else if err != nil || !yield(line) {
				return
			}
		}
	}
}

// encodeRefusal answers a message whose ID is not known.
func encodeRefusal(code int, message string) []byte {
	return gateway.Failure(code, "%s", message).To(nil).Encode()
}
