package guest

import (
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// The states in /proc/net/tcp.
const (
	tcpUnused      = "00"
	tcpEstablished = "01"
	tcpFinWait1    = "04"
	tcpFinWait2    = "05"
	tcpTimeWait    = "06"
	tcpClosed      = "07"
)

type tcpSocket struct {
	wire.Connection
	state string
}

func (s tcpSocket) isOpen() bool {
	return s.state != tcpUnused && s.state != tcpTimeWait && s.state != tcpClosed
}

func readSockets() (sockets []tcpSocket) {
	for _, name := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(name) // there may be no IPv6
		sockets = append(sockets, parseSockets(string(table))...)
	}
	return sockets
}

func parseSockets(table string) (sockets []tcpSocket) {
	_, rows, _ := strings.Cut(table, "\n")
	for row := range strings.Lines(rows) {
		if f := strings.Fields(row); len(f) > 3 {
			sockets = append(sockets, tcpSocket{wire.Connection{Local: parseEndpoint(f[1]), Remote: parseEndpoint(f[2])}, f[3]})
		}
	}
	return sockets
}

// parseEndpoint reads an address in words of the machine's order, and a port, both in hex.
func parseEndpoint(text string) netip.AddrPort {
	raw, err := hex.DecodeString(strings.Replace(text, ":", "", 1))
	if err != nil || len(raw)%4 != 2 {
		return netip.AddrPort{}
	}
	words, port := raw[:len(raw)-2], raw[len(raw)-2:]
	for word := range slices.Chunk(words, 4) {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	address, _ := netip.AddrFromSlice(words)
	return netip.AddrPortFrom(address.Unmap(), binary.BigEndian.Uint16(port))
}

func outsideConnections(sockets []tcpSocket) (outside []wire.Connection) {
	for _, s := range sockets {
		receives := s.state == tcpEstablished || s.state == tcpFinWait1 || s.state == tcpFinWait2
		if far := s.Remote.Addr(); receives && far.Is4() && !far.IsLoopback() && far != s.Local.Addr() && len(outside) < wire.MaxConnections {
			outside = append(outside, s.Connection)
		}
	}
	return outside
}
