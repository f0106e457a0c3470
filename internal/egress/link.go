// Package egress is the server's end of each sandbox's packet link: a
// user-space TCP/IP stack with no route to the host's network.
package egress

import (
	"net"
	"net/netip"

	"context"
	"fmt"
	"github.com/caisson-sandbox/caisson/internal/shim"
	"github.com/miekg/dns"
	"golang.org/x/time/rate"
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
)

// Every guest has the same addresses, since no two links meet.
var (
	GuestAddress = netip.MustParsePrefix("10.200.0.2/24")
	// GatewayAddress is also the guest's name server.
	GatewayAddress = netip.MustParseAddr("10.200.0.1")
)

// Interface is the guest's end of the link.
var Interface = shim.Link{Address: GuestAddress, Gateway: GatewayAddress, MTU: MTU}

// MTU is large because each packet costs a system call at both ends.
const MTU = 65000

const (
	nic = 1
	// refusalsPerSecond bounds the server's work for one guest's flood.
	refusalsPerSecond = 5000
)

// Refuse answers every packet on a link with a refusal, until it is closed.
// A client in the guest then fails at once, where silence would make it hang.
func Refuse(link net.Conn) error {
	// Most guests never send a packet, and so cost no stack and no buffer.
	first := make([]byte, 2048)
	n, err := link.Read(first)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	endpoint := channel.New(256, MTU, "")
	network, err := newStack(endpoint)
	if err != nil {
		return err
	}
	defer network.Destroy()
	resolver, err := gonet.DialUDP(network, &tcpip.FullAddress{NIC: nic, Addr: tcpip.AddrFrom4(GatewayAddress.As4()), Port: 53}, nil, ipv4.ProtocolNumber)
	if err != nil {
		return err
	}
	defer resolver.Close()
	go denyNames(resolver)
	go func() {
		for packet := endpoint.ReadContext(ctx); packet != nil; packet = endpoint.ReadContext(ctx) {
			view := packet.ToView()
			_, _ = link.Write(view.AsSlice()) // the read below sees a closed link
			view.Release()
			packet.DecRef()
		}
	}()

	pace := rate.NewLimiter(refusalsPerSecond, refusalsPerSecond)
	for data, space := first[:n], make([]byte, MTU); ; data = space[:n] {
		packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(data)})
		endpoint.InjectInbound(ipv4.ProtocolNumber, packet)
		packet.DecRef()
		_ = pace.Wait(ctx)
		if n, err = link.Read(space); err != nil {
			return nil
		}
	}
}

// newStack returns a stack that takes every address for its own. With nothing
// listening, TCP is reset and UDP gets "port unreachable".
func newStack(endpoint stack.LinkEndpoint) (*stack.Stack, error) {
	network := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	network.SetICMPLimit(rate.Inf)
	for _, err := range []tcpip.Error{
		network.CreateNIC(nic, endpoint), network.SetPromiscuousMode(nic, true), network.SetSpoofing(nic, true),
	} {
		if err != nil {
			network.Destroy()
			return nil, fmt.Errorf("making a network stack: %s", err)
		}
	}
	network.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}})
	return network, nil
}

func denyNames(resolver net.PacketConn) {
	packet := make([]byte, dns.DefaultMsgSize)
	for {
		n, client, err := resolver.ReadFrom(packet)
		if err != nil {
			return
		}
		var query dns.Msg
		if query.Unpack(packet[:n]) != nil || query.Response {
			continue
		}
		denial := new(dns.Msg).SetRcode(&query, dns.RcodeNameError)
		denial.RecursionAvailable = true
		if answer, err := denial.Pack(); err == nil {
			_, _ = resolver.WriteTo(answer, client) // the client asks again
		}
	}
}
