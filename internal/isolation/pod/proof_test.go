package pod

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
)

func synTo(to netip.AddrPort) []byte {
	packet := make(header.IPv4, header.IPv4MinimumSize+header.TCPMinimumSize)
	packet.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(packet)), Protocol: uint8(header.TCPProtocolNumber),
		SrcAddr: tcpip.AddrFrom4(egress.Interface.Address.Addr().As4()), DstAddr: tcpip.AddrFrom4(to.Addr().As4()),
	})
	header.TCP(packet.Payload()).Encode(&header.TCPFields{
		SrcPort: 4000, DstPort: to.Port(), SeqNum: 41, DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn,
	})
	return packet
}

func TestAProofNeedsEveryPart(t *testing.T) {
	const none = -1
	for _, c := range []struct {
		flaw string
		// elsewhere is a probe that does not come on the link, and reached one that connects.
		elsewhere, reached int
		change             func(*protocol.Report)
	}{
		{"", none, none, nil},
		{"it connected to a listener of its worker's", 0, 0, nil},
		{"it connected to its own pod's listener", none, 1, nil},
		{"what it sent to a listener of its worker's did not come", 0, none, nil},
		{"what it sent to the gateway's address did not come", 2, none, nil},
		{"its network interfaces are [lo eth0 eth1]", none, none, func(r *protocol.Report) { r.Interfaces = append(r.Interfaces, "eth1") }},
		{"its root was not refused", none, none, func(r *protocol.Report) { r.Confined = false }},
	} {
		link, guest := net.Pipe()
		p, err := startProof(link, netip.MustParseAddr("127.0.0.1"), netip.MustParseAddrPort("192.0.2.7:7769"))
		must(t, err)
		reachable, err := net.Dial("tcp", p.probes[0].String())
		must(t, err)
		reachable.Close()

		report := protocol.Report{Interfaces: []string{"lo", "eth0"}, Confined: true}
		for i, probe := range p.probes {
			if i == c.reached {
				report.Reached = append(report.Reached, probe)
			}
			if i == c.elsewhere {
				continue
			}
			_, err = guest.Write(synTo(probe)[:25]) // what is no SYN is passed over
			must(t, err)
			_, err = guest.Write(synTo(probe))
			must(t, err)
			answer := make(header.IPv4, 100)
			_, err = guest.Read(answer)
			must(t, err)
			if reset := header.TCP(answer.Payload()); !reset.Flags().Contains(header.TCPFlagRst) || reset.AckNumber() != 42 || reset.SourcePort() != probe.Port() {
				t.Errorf("%v was answered with %x", probe, answer)
			}
		}
		if c.change != nil {
			c.change(&report)
		}
		if flaw := p.flaw(report); !strings.HasPrefix(flaw, c.flaw) || (flaw == "") != (c.flaw == "") {
			t.Errorf("wanted %q, and got %q", c.flaw, flaw)
		}
		p.close()
	}
}
