package egress

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"

	"github.com/caisson-sandbox/caisson/internal/secret"
)

// The bits of a WebSocket frame's first two bytes.
const (
	frameFinal     = 0x80
	frameControl   = 0x08
	frameScrambled = 0x80
)

// maskedSocket masks a server's WebSocket message by message. Masked as one
// stream, a message that ends like the start of a secret would wait for the next.
type maskedSocket struct {
	io.ReadWriteCloser
	masked *io.PipeReader
}

func maskSocket(socket io.ReadWriteCloser, masker secret.Masker) maskedSocket {
	masked, to := io.Pipe()
	go func() {
		frames := frameMasker{from: bufio.NewReader(socket), to: to, masker: masker, buffer: make([]byte, 32<<10)}
		to.CloseWithError(frames.run())
	}()
	return maskedSocket{socket, masked}
}

func (s maskedSocket) Read(p []byte) (int, error) { return s.masked.Read(p) }

func (s maskedSocket) Close() error {
	s.masked.Close()
	return s.ReadWriteCloser.Close()
}

type frameMasker struct {
	from   *bufio.Reader
	to     io.Writer
	masker secret.Masker
	buffer []byte
	// first is the first byte of the frame that is being read, and left the rest of its payload.
	first byte
	left  int64
}

func (m *frameMasker) run() (err error) {
	for err == nil {
		if err = m.readHead(); err != nil {
			break
		}
		if m.first&frameFinal != 0 {
			err = m.passFrame()
		} else {
			err = m.passFragments()
		}
	}
	return err
}

func (m *frameMasker) readHead() error {
	var start [2]byte
	if _, err := io.ReadFull(m.from, start[:]); err != nil {
		return err
	}
	size, width := [8]byte{7: start[1]}, 0
	switch start[1] {
	case 126:
		width = 2
	case 127:
		width = 8
	}
	if _, err := io.ReadFull(m.from, size[8-width:]); err != nil {
		return err
	}
	m.first, m.left = start[0], int64(binary.BigEndian.Uint64(size[:]))
	if start[1]&frameScrambled != 0 || m.left < 0 {
		return errors.New("the server sent a WebSocket frame that cannot be checked for secrets")
	}
	return nil
}

func (m *frameMasker) writeHead(first byte, size int64) error {
	head := []byte{first, byte(size)}
	if size > math.MaxUint16 {
		head = binary.BigEndian.AppendUint64([]byte{first, 127}, uint64(size))
	} else if size >= 126 {
		head = binary.BigEndian.AppendUint16([]byte{first, 126}, uint16(size))
	}
	_, err := m.to.Write(head)
	return err
}

// passFrame passes on a whole message, whose length a mask does not change.
func (m *frameMasker) passFrame() error {
	if err := m.writeHead(m.first, m.left); err != nil {
		return err
	}
	_, err := io.Copy(m.to, m.masker.Reader(m))
	return err
}

// passFragments cuts a message anew, since a secret may lie across its fragments.
func (m *frameMasker) passFragments() error {
	message := m.masker.Reader(m)
	for first := m.first; ; first = 0 {
		n, err := message.Read(m.buffer)
		if errors.Is(err, io.EOF) {
			first |= frameFinal
		} else if err != nil {
			return err
		}
		if err := m.writeHead(first, int64(n)); err != nil {
			return err
		}
		if _, err := m.to.Write(m.buffer[:n]); err != nil || first&frameFinal != 0 {
			return err
		}
	}
}

// Read returns the payload of the current message, and passes on the pings between its fragments.
func (m *frameMasker) Read(p []byte) (n int, err error) {
	for m.left == 0 && err == nil {
		if m.first&frameFinal != 0 {
			return 0, io.EOF
		}
		if err = m.readHead(); err == nil && m.first&frameControl != 0 {
			m.first |= frameFinal
			err = m.passFrame()
			m.first = 0
		}
	}
	if err == nil {
		n, err = m.from.Read(p[:min(int64(len(p)), m.left)])
		m.left -= int64(n)
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
