package egress

import (
	"fmt"
	"time"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

const (
	nic = 1
	// socketBuffer is each connection's, in each direction. The link has no delay to fill.
	socketBuffer = 512 << 10
	// queuedPackets bounds what waits for a guest that does not read its link.
	queuedPackets = 1024
)

// tcpStack ends a guest's TCP connections, whatever address they are for.
type tcpStack struct {
	stack    *stack.Stack
	endpoint *channel.Endpoint
}

func (g *Gateway) newTCPStack() *tcpStack {
	widen(g.link)
	s := &tcpStack{
		stack: stack.New(stack.Options{
			NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol},
			TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol},
		}),
		endpoint: channel.New(queuedPackets, uint32(Interface.MTU), ""),
	}
	s.endpoint.LinkEPCapabilities = stack.CapabilityRXChecksumOffload | stack.CapabilityTXChecksumOffload
	set := func(option tcpip.SettableTransportProtocolOption) tcpip.Error {
		return s.stack.SetTransportProtocolOption(tcp.ProtocolNumber, option)
	}
	for _, err := range []tcpip.Error{
		s.stack.CreateNIC(nic, s.endpoint), s.stack.SetPromiscuousMode(nic, true), s.stack.SetSpoofing(nic, true),
		set(new(tcpip.TCPSACKEnabled(true))),
		set(&tcpip.TCPSendBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: socketBuffer, Max: socketBuffer}),
		set(&tcpip.TCPReceiveBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: socketBuffer, Max: socketBuffer}),
		// No packet is ever delayed on the link, so there is nothing to wait out.
		set(new(tcpip.TCPTimeWaitTimeoutOption(100 * time.Millisecond))),
		set(new(tcpip.TCPLingerTimeoutOption(5 * time.Second))),
	} {
		if err != nil {
			panic(fmt.Sprint("a network stack refused its fixed settings: ", err))
		}
	}
	s.stack.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}})
	opening := g.network.Load().Caps().Connections + 64 // those past the cap are reset, not ignored
	s.stack.SetTransportProtocolHandler(tcp.ProtocolNumber, tcp.NewForwarder(s.stack, socketBuffer, opening, g.accept).HandlePacket)

	g.work.Go(func() {
		space := make([]byte, 0, Interface.MTU)
		for packet := s.endpoint.ReadContext(g.ctx); packet != nil; packet = s.endpoint.ReadContext(g.ctx) {
			whole := space
			for _, part := range packet.AsSlices() {
				whole = append(whole, part...)
			}
			packet.DecRef()
			_, _ = g.link.Write(whole) // the next read sees a closed link
		}
	})
	return s
}

func (s *tcpStack) inject(data []byte) {
	packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(data)})
	defer packet.DecRef()
	s.endpoint.InjectInbound(ipv4.ProtocolNumber, packet)
}

func (s *tcpStack) close() {
	s.stack.Destroy()
	s.endpoint.Close()
}
