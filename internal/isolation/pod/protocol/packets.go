package protocol

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"sync"
)

const lengthSize = 2

// Packets is the Link stream, with one packet in each read and write.
type Packets struct {
	net.Conn

	writing sync.Mutex // guards frame
	frame   []byte
}

// Read drops what does not fit, as a datagram socket does.
func (p *Packets) Read(space []byte) (int, error) {
	var length [lengthSize]byte
	if _, err := io.ReadFull(p.Conn, length[:]); err != nil {
		return 0, err
	}
	size := int(binary.BigEndian.Uint16(length[:]))
	n, err := io.ReadFull(p.Conn, space[:min(size, len(space))])
	if err == nil && n < size {
		_, err = io.CopyN(io.Discard, p.Conn, int64(size-n))
	}
	return n, err
}

func (p *Packets) Write(packet []byte) (int, error) {
	if len(packet) > math.MaxUint16 {
		return 0, errors.New("a packet is too large")
	}
	p.writing.Lock()
	defer p.writing.Unlock()
	p.frame = append(binary.BigEndian.AppendUint16(p.frame[:0], uint16(len(packet))), packet...)
	if _, err := p.Conn.Write(p.frame); err != nil {
		return 0, err
	}
	return len(packet), nil
}
