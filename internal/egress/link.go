package egress

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/time/rate"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

const (
	// Past these rates the link is read more slowly, and the guest's own queue fills.
	segmentsPerSecond = 200_000
	othersPerSecond   = 5_000
	linkBuffer        = 4 << 20
	dnsPort           = 53
)

// readPackets gives TCP to a stack, and answers all else itself.
func (g *Gateway) readPackets() {
	var tcp *tcpStack
	defer func() {
		if tcp != nil {
			tcp.close()
		}
	}()
	segments, others := rate.NewLimiter(segmentsPerSecond, segmentsPerSecond), rate.NewLimiter(othersPerSecond, othersPerSecond)
	// Most guests never send a packet, and so cost no stack and no buffer. A first
	// packet is a lookup or a SYN, and fits.
	for space := make([]byte, 2048); g.ctx.Err() == nil; space = slices.Grow(space[:0], Interface.MTU)[:Interface.MTU] {
		n, err := g.link.Read(space)
		if err != nil || !g.takeTurn() {
			return
		}
		packet, pace := header.IPv4(space[:n]), others
		func() {
			defer func() { <-g.turn }()
			defer g.survive()
			switch {
			case !packet.IsValid(n) || packet.More() || packet.FragmentOffset() != 0:
			case netip.AddrFrom4(packet.SourceAddress().As4()) != Interface.Address.Addr():
			case packet.TransportProtocol() != header.TCPProtocolNumber:
				g.answerDatagram(packet)
			default:
				if tcp == nil {
					tcp = g.newTCPStack()
				}
				tcp.inject(packet)
				pace = segments
			}
		}()
		_ = pace.Wait(g.ctx)
	}
}

func (g *Gateway) answerDatagram(packet header.IPv4) {
	payload := packet.Payload()
	if len(payload) < header.UDPMinimumSize {
		return
	}
	to := netaddr.Endpoint{Host: g.hostAt(netip.AddrFrom4(packet.DestinationAddress().As4()))}
	code := header.ICMPv4AdminProhibited
	switch datagram := header.UDP(payload); packet.TransportProtocol() {
	case header.UDPProtocolNumber:
		// Whichever name server the guest has in mind, this is the only one.
		if datagram.DestinationPort() == dnsPort {
			if answer := g.answerDNS(datagram.Payload()); answer != nil {
				g.replyUDP(packet, answer)
			}
			return
		}
		to.Port, code = datagram.DestinationPort(), header.ICMPv4PortUnreachable
		// QUIC falls back to TCP by itself, so there is nothing to tell a model.
		if to.Port != 443 {
			g.deny(attemptOn(netaddr.Endpoint{Host: to.Host}, ""), byCaisson("UDP to "+to.String(), "only TCP leaves a sandbox"))
		}
	case header.ICMPv4ProtocolNumber:
		if header.ICMPv4(payload).Type() != header.ICMPv4Echo {
			return
		}
		g.deny(attemptOn(to, ""), byCaisson(fmt.Sprint("ping to ", to.Host), "only TCP leaves a sandbox"))
	}
	refusal := header.ICMPv4(append(make([]byte, header.ICMPv4MinimumSize), packet[:int(packet.HeaderLength())+8]...))
	refusal.SetType(header.ICMPv4DstUnreachable)
	refusal.SetCode(code)
	refusal.SetChecksum(^checksum.Checksum(refusal, 0))
	g.reply(packet, uint8(header.ICMPv4ProtocolNumber), refusal)
}

// Reset ends a connection that a restored guest had through another gateway, and leaves alone
// one through this. The guest answers a SYN with an ACK (RFC 5961), and the stack a stray ACK with a reset.
func (g *Gateway) Reset(local, remote netip.AddrPort) {
	if local.Addr() != Interface.Address.Addr() || !remote.Addr().Is4() {
		return
	}
	from, to := tcpip.AddrFrom4(remote.Addr().As4()), tcpip.AddrFrom4(local.Addr().As4())
	syn := make(header.TCP, header.TCPMinimumSize)
	syn.Encode(&header.TCPFields{SrcPort: remote.Port(), DstPort: local.Port(), DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn})
	syn.SetChecksum(^syn.CalculateChecksum(header.PseudoHeaderChecksum(header.TCPProtocolNumber, from, to, header.TCPMinimumSize)))
	g.send(from, to, uint8(header.TCPProtocolNumber), syn)
}

func (g *Gateway) replyUDP(to header.IPv4, payload []byte) {
	asked, datagram := header.UDP(to.Payload()), header.UDP(append(make([]byte, header.UDPMinimumSize), payload...))
	datagram.Encode(&header.UDPFields{SrcPort: asked.DestinationPort(), DstPort: asked.SourcePort(), Length: uint16(len(datagram))})
	g.reply(to, uint8(header.UDPProtocolNumber), datagram)
}

func (g *Gateway) reply(to header.IPv4, protocol uint8, payload []byte) {
	g.send(to.DestinationAddress(), to.SourceAddress(), protocol, payload)
}

func (g *Gateway) send(from, to tcpip.Address, protocol uint8, payload []byte) {
	packet := header.IPv4(append(make([]byte, header.IPv4MinimumSize), payload...))
	packet.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(packet)), TTL: 64, Protocol: protocol, SrcAddr: from, DstAddr: to,
	})
	packet.SetChecksum(^packet.CalculateChecksum())
	_, _ = g.link.Write(packet) // the next read sees a closed link
}

// widen lets a window's worth of large packets be in flight.
func widen(link net.Conn) {
	if socket, ok := link.(*net.UnixConn); ok {
		_ = socket.SetWriteBuffer(linkBuffer) // the host may cap it
	}
}
