package launcher

import (
	"io"
	"net"
	"os"

	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
	"github.com/caisson-sandbox/caisson/internal/isolation/tun"
)

// relay gathers the TLS records that have come, since each is small and a write is dear in a guest.
func relay(to io.Writer, from io.Reader, below *bufferedConn) error {
	const largestRecord = 17 << 10
	for space := make([]byte, receiveBuffer); ; {
		n, err := from.Read(space)
		for more := 0; err == nil && len(space)-n >= largestRecord && below.in.Buffered() >= largestRecord; n += more {
			more, err = from.Read(space[n:])
		}
		if err == nil {
			_, err = to.Write(space[:n])
		}
		if err != nil {
			return err
		}
	}
}

// relayPackets returns at once. Its work ends with the link.
func relayPackets(device *os.File, conn net.Conn) {
	const maxPacket = 1 << 16
	link := &protocol.Packets{Conn: conn}
	go func() {
		for space := make([]byte, maxPacket); ; {
			n, err := device.Read(space)
			if err == nil {
				_, err = link.Write(space[:n])
			}
			if err != nil {
				return
			}
		}
	}()
	go func() {
		var packet []byte
		for space := make([]byte, maxPacket); ; packet = packet[:0] {
			n, err := link.Read(space)
			if err != nil {
				return
			}
			for _, part := range tun.WithChecksum(space[:n]) {
				packet = append(packet, part...)
			}
			_, _ = device.Write(packet) // packets may be lost
		}
	}()
}
