package wire

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// A hello is the magic, a nonce and a version. Each side skips what precedes
// it, because a restored guest may be halfway through a frame meant for an
// earlier host. The magic's first byte is no frame type, so a hello also ends
// whatever session the guest believes it is in.
const (
	magic     = "\xffcaisson"
	nonceSize = 8
	helloSize = len(magic) + nonceSize + 2
	// maxStale is far more than the socket buffers of an earlier session hold.
	maxStale = 8 << 20
	// writeTimeout frees the host's callers from a guest that stops reading.
	writeTimeout = time.Minute
)

// Dial starts a session as the host. It owns conn from then on.
func Dial(conn net.Conn, deadline time.Time) (*Session, error) {
	greeting := make([]byte, len(magic)+nonceSize, helloSize)
	copy(greeting, magic)
	rand.Read(greeting[len(magic):])

	in := bufio.NewReader(conn)
	version, err := greet(conn, in, greeting, deadline)
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("greeting the guest agent: %w", err)
	}
	s := newSession(in, deadlineWriter{conn}, new(sync.Mutex))
	s.version, s.closer, s.large = version, conn, make(chan struct{}, maxLarge)
	go func() { s.fail(s.readFrames()) }()
	return s, nil
}

func greet(conn net.Conn, in *bufio.Reader, greeting []byte, deadline time.Time) (int, error) {
	if err := conn.SetDeadline(deadline); err != nil {
		return 0, err
	}
	if _, err := conn.Write(binary.BigEndian.AppendUint16(greeting, Version)); err != nil {
		return 0, err
	}
	_, version, err := readHello(in, greeting)
	if err != nil {
		return 0, err
	}
	if version < 1 || version > Version {
		return 0, violation("the guest speaks version %d, and this host 1 to %d", version, Version)
	}
	return version, conn.SetDeadline(time.Time{})
}

// readHello skips to the first hello that starts with prefix.
func readHello(in *bufio.Reader, prefix []byte) (greeting []byte, version int, err error) {
	for skipped := 0; skipped < maxStale; {
		hello, err := in.Peek(helloSize)
		if err != nil {
			return nil, 0, err
		}
		if bytes.HasPrefix(hello, prefix) {
			greeting = bytes.Clone(hello[:helloSize-2])
			version = int(binary.BigEndian.Uint16(hello[helloSize-2:]))
			_, err = in.Discard(helloSize)
			return greeting, version, err
		}
		buffered, _ := in.Peek(in.Buffered())
		stale, _, _ := bytes.Cut(buffered[1:], prefix[:1])
		n, _ := in.Discard(1 + len(stale)) // it is all buffered
		skipped += n
	}
	return nil, 0, violation("no hello in the first %d bytes", maxStale)
}

type deadlineWriter struct{ conn net.Conn }

func (w deadlineWriter) Write(p []byte) (int, error) {
	if err := w.conn.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return 0, err
	}
	n, err := w.conn.Write(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = violation("the guest has stopped reading for %v", writeTimeout)
	}
	return n, err
}

// Listener is the guest's end. It outlives any one host: after a restore the
// same descriptor leads to a new one.
type Listener struct {
	in  *bufio.Reader
	out io.Writer
	// writing is shared by successive sessions, so that a late frame of one
	// cannot land inside the hello of the next.
	writing sync.Mutex
}

// NewListener returns a Listener on conn, which it never closes.
func NewListener(conn io.ReadWriter) *Listener {
	return &Listener{in: bufio.NewReaderSize(conn, maxFrame), out: conn}
}

// Serve waits for a host, and runs handle in a goroutine for each stream that
// it opens. It returns when that host is gone, and may then be called again.
func (l *Listener) Serve(handle func(*Stream)) error {
	greeting, version, err := readHello(l.in, []byte(magic))
	if err != nil {
		return err
	}
	s := newSession(l.in, l.out, &l.writing)
	s.version, s.handle = min(version, Version), handle

	l.writing.Lock()
	_, err = l.out.Write(binary.BigEndian.AppendUint16(greeting, uint16(s.version)))
	l.writing.Unlock()
	if err == nil {
		err = s.readFrames()
	}
	s.fail(err)
	return err
}
