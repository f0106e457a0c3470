// Package channel is what the driver and a guest's supervisor say to each other.
//
// There are three byte streams: virtio-serial ports under QEMU, vsock under
// Firecracker. Neither tells a guest reliably where one host's bytes end and the
// next one's begin, so Control and Link start with a token in each direction, and
// Orders are lines that carry an ID.
//
// Saved memory holds the supervisor that it was booted with: only add to this protocol.
package channel

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"time"
)

// Port is one of the streams. Its number is that of the serial port and of the vsock port.
type Port int

// The ports.
const (
	Orders Port = iota + 1
	// Control carries the guest agent's session.
	Control
	// Link carries IP packets, each after its length.
	Link
)

// Ports lists them all.
var Ports = []Port{Orders, Control, Link}

const (
	// MaxLine bounds an order and its answer.
	MaxLine = 16 << 10
	// MaxPacket is the most that a length can say, and LengthSize the size of one.
	MaxPacket  = 1<<16 - 1
	LengthSize = 2
	// maxStale is far more than the buffers of an earlier connection hold.
	maxStale = 16 << 20
	// An EROFS image is known by its superblock, since monitors number disks as they like.
	superblockOffset, superblockSize = 1024, 128
)

// Order asks something of the supervisor. One with nothing but an ID is only answered.
type Order struct {
	ID string `json:"id"`
	// Patience bounds each wait that it causes.
	Patience time.Duration `json:"patience"`

	// Hold stops the sandbox's processes, and leaves nothing on its way to the host or the disk.
	Hold *Hold `json:"hold,omitempty"`
	// Detach has it stop reading Control and Link, where it would take a new token for data.
	Detach bool `json:"detach,omitempty"`
	// Resume renews clock and entropy, and only then lets the processes run.
	Resume *Resume `json:"resume,omitempty"`
	// Boot comes once, with the first Resume.
	Boot *Boot `json:"boot,omitempty"`
}

// Boot starts the guest agent.
type Boot struct {
	// Image and Agent are superblocks.
	Image        []byte       `json:"image"`
	Agent        []byte       `json:"agent"`
	ReadOnlyRoot bool         `json:"readOnlyRoot"`
	Sudo         bool         `json:"sudo"`
	ExecTmp      bool         `json:"execTmp"`
	Address      netip.Prefix `json:"address"`
	MTU          int          `json:"mtu"`
}

// Hold prepares for a snapshot.
type Hold struct {
	// Sent is how much the host has written to Control since its token.
	Sent int64 `json:"sent"`
	// Orphaned says that the host at the other end of Control has died.
	Orphaned bool `json:"orphaned,omitempty"`
}

// Resume undoes Hold.
type Resume struct {
	Now     time.Time `json:"now"`
	Entropy []byte    `json:"entropy"`
	// Token, if set, starts new connections of Control and Link.
	Token string `json:"token,omitempty"`
}

// Answer ends an order.
type Answer struct {
	ID    string `json:"id"`
	Error string `json:"error,omitempty"`
	// Sent, after a Hold, is how much the guest has written to Control since its token.
	Sent int64 `json:"sent,omitempty"`
}

// Superblock reads that of an EROFS image.
func Superblock(image io.ReaderAt) ([]byte, error) {
	block := make([]byte, superblockSize)
	_, err := image.ReadAt(block, superblockOffset)
	return block, err
}

// SkipPast discards all up to the end of a token.
func SkipPast(in *bufio.Reader, token string) error {
	for skipped := 0; skipped < maxStale; {
		if _, err := in.Peek(len(token)); err != nil {
			return err
		}
		buffered, _ := in.Peek(in.Buffered())
		if at := bytes.Index(buffered, []byte(token)); at >= 0 {
			_, err := in.Discard(at + len(token))
			return err
		}
		n, _ := in.Discard(len(buffered) - len(token) + 1) // it is all buffered
		skipped += n
	}
	return errors.New("the token did not come")
}

// ReadPacket reads one of Link into space, which must hold MaxPacket.
func ReadPacket(in io.Reader, space []byte) ([]byte, error) {
	if _, err := io.ReadFull(in, space[:LengthSize]); err != nil {
		return nil, err
	}
	packet := space[:binary.BigEndian.Uint16(space)]
	_, err := io.ReadFull(in, packet)
	return packet, err
}

// Frame puts the length in the first LengthSize bytes, before the packet that is the rest.
func Frame(frame []byte) []byte {
	binary.BigEndian.PutUint16(frame, uint16(len(frame)-LengthSize))
	return frame
}
