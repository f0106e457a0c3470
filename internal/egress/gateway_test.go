package egress

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/guard"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/screen"
)

const (
	allowedName = "allowed.test."
	// syncPort is where the queries of guest.lookUp come from, and no other packet.
	syncPort = 40_000
	// patience ends a test that would hang.
	patience = time.Minute
)

var elsewhere = netip.MustParseAddr("203.0.113.7")

// guest is the far end of a link, and all that its gateway is given in place of the world.
type guest struct {
	Supervisor
	t       *testing.T
	link    net.Conn
	gateway *Gateway

	mu      sync.Mutex // guards the fields below
	outside []string   // each lookup and connection
	records map[string][]map[string]any
}

func (g *guest) Denied(policy.Denial)       {}
func (g *guest) Marks() policy.Marks        { return policy.Marks{} }
func (g *guest) MarkUntrusted(string) error { return nil }

func (g *guest) Screen(ctx context.Context, _ string) (*screen.Screen, error) {
	return screen.Rules{Guard: guard.New(nil, nil)}.New(ctx, screen.About{}, nil), nil
}

func (g *guest) Record(action string, details map[string]any) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.records[action] = append(g.records[action], details)
	return nil
}

func (g *guest) Counted(action string, details map[string]any) {
	_ = g.Record("counted "+action, details)
}

// Write takes the server's log, which a guest must have no way to write to.
func (g *guest) Write(line []byte) (int, error) {
	g.t.Errorf("logged: %s", line)
	return len(line), nil
}

func (g *guest) reach(what string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.outside = append(g.outside, what)
}

func allowing(t *testing.T, host string) *policy.Network {
	t.Helper()
	profile, err := policy.Default().Resolve(policy.Request{})
	must(t, err)
	network, err := profile.Network(policy.NetworkRequest{AllowOut: []string{host}}, nil)
	must(t, err)
	return network
}

func attach(t *testing.T) *guest {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	var ends [2]net.Conn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "link")
		ends[i], err = net.FileConn(file)
		must(t, errors.Join(err, file.Close()))
	}
	g := &guest{t: t, link: ends[0], records: map[string][]map[string]any{}}
	must(t, g.link.SetDeadline(time.Now().Add(patience)))

	dialer, err := dial.New(policy.Outside{Proxy: "none"})
	must(t, err)
	dialer.Lookup = func(_ context.Context, name string) ([]netip.Addr, error) {
		g.reach(name)
		return []netip.Addr{elsewhere}, nil
	}
	dialer.Connect = func(_ context.Context, address string) (net.Conn, error) {
		g.reach(address)
		silent, _ := net.Pipe()
		return silent, nil
	}
	world := &World{Dialer: dialer, Log: slog.New(slog.NewTextHandler(g, nil))}
	g.gateway = world.Attach(ends[1], Spec{Network: allowing(t, allowedName), Supervisor: g})
	t.Cleanup(func() {
		g.gateway.Close()
		g.link.Close()
	})
	return g
}

// finish closes the gateway, which must have made just these lookups and connections.
func (g *guest) finish(want ...string) {
	g.t.Helper()
	if g.gateway.Close(); !slices.Equal(g.outside, want) {
		g.t.Errorf("it reached %q, want %q", g.outside, want)
	}
}

func ipPacket(protocol tcpip.TransportProtocolNumber, to netip.Addr, payload []byte) []byte {
	packet := header.IPv4(append(make([]byte, header.IPv4MinimumSize), payload...))
	packet.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(packet)), TTL: 64, Protocol: uint8(protocol),
		SrcAddr: tcpip.AddrFrom4(Interface.Address.Addr().As4()), DstAddr: tcpip.AddrFrom4(to.As4()),
	})
	packet.SetChecksum(^packet.CalculateChecksum())
	return packet
}

func udpPacket(from, to uint16, payload []byte) []byte {
	datagram := header.UDP(append(make([]byte, header.UDPMinimumSize), payload...))
	datagram.Encode(&header.UDPFields{SrcPort: from, DstPort: to, Length: uint16(len(datagram))})
	return ipPacket(header.UDPProtocolNumber, Interface.Gateway, datagram)
}

func synPacket(to netip.Addr, port uint16) []byte {
	segment := make(header.TCP, header.TCPMinimumSize)
	segment.Encode(&header.TCPFields{SrcPort: 50_000, DstPort: port, DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn, WindowSize: 1000})
	return ipPacket(header.TCPProtocolNumber, to, segment)
}

func question(t failer, name string, kind uint16) []byte {
	packed, err := (&dns.Msg{Question: []dns.Question{{Name: name, Qtype: kind, Qclass: dns.ClassINET}}}).Pack()
	must(t, err)
	return packed
}

// exchange sends a packet, and returns the payload of the next of a protocol that comes back.
func (g *guest) exchange(packet []byte, protocol tcpip.TransportProtocolNumber) []byte {
	g.t.Helper()
	g.send(packet)
	for space := make([]byte, 4096); ; {
		n, err := g.link.Read(space)
		must(g.t, err)
		reply := header.IPv4(space[:n])
		if reply.IsValid(n) && reply.TransportProtocol() == protocol &&
			(protocol != header.UDPProtocolNumber || header.UDP(reply.Payload()).DestinationPort() == syncPort) {
			return reply.Payload()
		}
	}
}

func (g *guest) send(packet []byte) {
	g.t.Helper()
	if len(packet) > 0 { // an empty one reads as the end of the link
		_, err := g.link.Write(packet[:min(len(packet), Interface.MTU)])
		must(g.t, err)
	}
}

// lookUp returns the zero address for a name that does not exist.
func (g *guest) lookUp(name string) (addr netip.Addr) {
	g.t.Helper()
	var answer dns.Msg
	must(g.t, answer.Unpack(header.UDP(g.exchange(udpPacket(syncPort, dnsPort, question(g.t, name, dns.TypeA)), header.UDPProtocolNumber)).Payload()))
	if answer.Rcode != dns.RcodeNameError && len(answer.Answer) > 0 {
		addr, _ = netip.AddrFromSlice(answer.Answer[0].(*dns.A).A.To4())
	}
	return addr
}

func (g *guest) connects(to netip.Addr, port uint16) bool {
	g.t.Helper()
	return !header.TCP(g.exchange(synPacket(to, port), header.TCPProtocolNumber)).Flags().Contains(header.TCPFlagRst)
}

func TestWhatIsDeniedIsRefusedRecordedAndNeverLookedUp(t *testing.T) {
	g := attach(t)
	allowed := g.lookUp("ALLOWED.test.")
	if !synthetic.Contains(allowed) || g.lookUp("denied.test.").IsValid() || g.lookUp("below."+allowedName).IsValid() {
		t.Errorf("the allowed name is at %v, or a denied one has an address", allowed)
	}
	if g.connects(allowed, 22) || g.connects(allowed.Next(), 443) || g.connects(elsewhere, 443) || g.connects(Interface.Gateway, 443) {
		t.Error("a denied connection was opened")
	}
	if refusal := header.ICMPv4(g.exchange(udpPacket(1, 123, nil), header.ICMPv4ProtocolNumber)); refusal.Code() != header.ICMPv4PortUnreachable {
		t.Errorf("UDP was answered with %x", []byte(refusal))
	}
	if g.finish(); len(g.records["egress.denied"]) != 7 {
		t.Errorf("recorded %v", g.records)
	}
}

func TestCloseEndsAConnectionRecordsItAndLeavesNoGoroutine(t *testing.T) {
	before := goleak.IgnoreCurrent()
	g := attach(t)
	if !g.connects(g.lookUp(allowedName), 443) {
		t.Error("an allowed connection was reset")
	}
	if g.finish("allowed.test", "203.0.113.7:443"); len(g.records["egress.connect"]) != 1 || len(g.records["egress.close"]) != 1 {
		t.Errorf("recorded %v", g.records)
	}
	goleak.VerifyNone(t, before)
}

func TestAFloodIsCountedAndOtherGatewaysAnswer(t *testing.T) {
	const flood = 4 * denialBurst
	noisy, quiet := attach(t), attach(t)
	for range flood {
		noisy.lookUp("denied.test.")
	}
	// Its answers now go unread until the link is full and its gateway can write no more.
	must(t, noisy.link.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
	for err := error(nil); err == nil; {
		_, err = noisy.link.Write(udpPacket(1, 443, nil))
	}
	if !quiet.lookUp(allowedName).IsValid() {
		t.Error("the other gateway has no answer")
	}
	noisy.finish()
	var counted int64
	for _, record := range noisy.records["egress.flood"] {
		counted += record["denialsNotLogged"].(int64)
	}
	if logged := len(noisy.records["egress.denied"]); counted == 0 || logged+int(counted) != flood {
		t.Errorf("of %d denials, %d were logged and %d counted", flood, logged, counted)
	}
	if shown := len(noisy.records["counted egress.denied"]); shown != int(counted) {
		t.Errorf("of %d that were counted, %d could raise an alert", counted, shown)
	}
}

// survives sends packets to a gateway, which must still answer, and reach nothing.
func survives(t *testing.T, packets ...[]byte) {
	g := attach(t)
	for _, packet := range packets {
		g.send(packet)
	}
	g.lookUp("denied.test.")
	g.finish()
}

func FuzzLink(f *testing.F) {
	for _, packet := range [][]byte{
		synPacket(elsewhere, 443), synPacket(Interface.Gateway, 0), udpPacket(1, 123, nil), udpPacket(1, dnsPort, nil)[:24],
		ipPacket(header.ICMPv4ProtocolNumber, elsewhere, []byte{8, 0, 0, 0, 0, 0, 0, 0}), ipPacket(47, elsewhere, make([]byte, 8)),
		ipPacket(header.TCPProtocolNumber, elsewhere, nil), {0x60}, append([]byte{0x4f}, synPacket(elsewhere, 80)[1:]...),
	} {
		f.Add(packet)
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		// With its header put right, it gets past the checksum to the parsers behind.
		payload := packet[min(len(packet), header.IPv4MinimumSize):]
		survives(t, packet, ipPacket(header.TCPProtocolNumber, elsewhere, payload))
	})
}

func FuzzDNS(f *testing.F) {
	for _, name := range []string{allowedName, "denied.test.", ".", `a\.b\000.test.`, "7.113.0.203.in-addr.arpa.", "203.0.113.7."} {
		f.Add(question(f, name, dns.TypeA))
	}
	f.Add(question(f, allowedName, dns.TypeTXT))
	f.Add([]byte("\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\xc0\x0c\x00\x01\x00\x01")) // a name that points at itself
	f.Fuzz(func(t *testing.T, query []byte) { survives(t, udpPacket(1, dnsPort, query)) })
}
