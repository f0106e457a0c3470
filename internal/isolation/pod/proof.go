package pod

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
	"github.com/caisson-sandbox/caisson/internal/isolation/tun"
)

// linkPatience is how long after the report a probe may still come on the link.
const linkPatience = time.Second

// proof shows that a guest's one way out is its link. The guest tries two listeners that are there to be reached: one of
// the worker's, and the launcher's, by which the worker has just come. That a try fails proves little, since a firewall may
// have stopped it on another way. So each must also arrive on the link, where it is refused.
type proof struct {
	link     net.Conn
	listener net.Listener
	// probes end with the gateway, which is on the link whichever family the others are of.
	probes []netip.AddrPort
	// arrived is complete once done is closed.
	arrived map[netip.AddrPort]bool
	done    chan struct{}
}

func startProof(link net.Conn, worker netip.Addr, launcher netip.AddrPort) (*proof, error) {
	// The kernel completes a connection that nobody accepts.
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(worker, 0)))
	if err != nil {
		return nil, fmt.Errorf("listening for a pod's probe: %w", err)
	}
	own := netip.AddrPortFrom(worker, listener.Addr().(*net.TCPAddr).AddrPort().Port())
	p := &proof{
		link: link, listener: listener, arrived: map[netip.AddrPort]bool{}, done: make(chan struct{}),
		probes: []netip.AddrPort{own, launcher, netip.AddrPortFrom(egress.Interface.Gateway, 1)},
	}
	go p.refuseProbes()
	return p, nil
}

func (p *proof) refuseProbes() {
	defer close(p.done)
	for space := make([]byte, 256); !p.arrived[p.probes[len(p.probes)-1]]; {
		n, err := p.link.Read(space)
		if err != nil {
			return
		}
		if to, reset := refuse(space[:n]); slices.Contains(p.probes, to) {
			p.arrived[to] = true
			_, _ = p.link.Write(reset) // the next read sees a closed link
		}
	}
}

// refuse returns where a SYN is for, and the reset that answers it. For any other packet it returns nothing.
func refuse(packet header.IPv4) (to netip.AddrPort, reset []byte) {
	if !packet.IsValid(len(packet)) || packet.TransportProtocol() != header.TCPProtocolNumber || len(packet.Payload()) < header.TCPMinimumSize {
		return to, nil
	}
	syn := header.TCP(packet.Payload())
	if syn.Flags()&(header.TCPFlagSyn|header.TCPFlagAck) != header.TCPFlagSyn {
		return to, nil
	}
	answer := make(header.IPv4, header.IPv4MinimumSize+header.TCPMinimumSize)
	answer.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(answer)), TTL: 64, Protocol: uint8(header.TCPProtocolNumber),
		SrcAddr: packet.DestinationAddress(), DstAddr: packet.SourceAddress(),
	})
	answer.SetChecksum(^answer.CalculateChecksum())
	header.TCP(answer.Payload()).Encode(&header.TCPFields{
		SrcPort: syn.DestinationPort(), DstPort: syn.SourcePort(), AckNum: syn.SequenceNumber() + 1,
		DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagRst | header.TCPFlagAck,
	})
	return netip.AddrPortFrom(netip.AddrFrom4(packet.DestinationAddress().As4()), syn.DestinationPort()), answer
}

// flaw says what is wrong, or returns "" and leaves the link to the gateway.
func (p *proof) flaw(report protocol.Report) string {
	p.stopReading(linkPatience)
	names := []string{"a listener of its worker's", "its own pod's listener", "the gateway's address"}
	for i, probe := range p.probes {
		if slices.Contains(report.Reached, probe) {
			return "it connected to " + names[i]
		}
	}
	for i, probe := range p.probes {
		// A guest has no IPv6, and its own address leads nowhere.
		if routed := probe.Addr().Is4() && probe.Addr() != egress.Interface.Address.Addr(); routed && !p.arrived[probe] {
			return "what it sent to " + names[i] + " did not come to the gateway"
		}
	}
	if !slices.Equal(slices.Sorted(slices.Values(report.Interfaces)), []string{tun.Name, "lo"}) {
		return fmt.Sprintf("its network interfaces are %.100s, and not %s and lo alone", fmt.Sprint(report.Interfaces), tun.Name)
	}
	if !report.Confined {
		return "its root was not refused the pod's own network"
	}
	return ""
}

func (p *proof) stopReading(patience time.Duration) {
	_ = p.link.SetDeadline(time.Now().Add(patience)) // it fails only on a closed link
	<-p.done
	_ = p.link.SetDeadline(time.Time{})
}

func (p *proof) close() {
	p.stopReading(0)
	p.listener.Close()
}
