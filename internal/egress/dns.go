package egress

import (
	"encoding/binary"
	"hash/fnv"
	"net/netip"
	"strings"
	"sync"

	"github.com/miekg/dns"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	answerTTL = 5
	// maxNames bounds the table of a guest that walks through a wildcard.
	maxNames = 8192
)

// synthetic is the range set aside for benchmarks, which nothing real should use.
var synthetic = netip.MustParsePrefix("198.18.0.0/15")

// nameTable gives each allowed name an address of its own. A connection to that
// address is a connection to that name, whatever the guest says inside it.
type nameTable struct {
	mu    sync.Mutex
	names map[netip.Addr]netaddr.Host
}

// assign derives the address from the name, so that one which a guest has kept
// across a restore stands for the same name or for none.
func (t *nameTable) assign(name netaddr.Host) netip.Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.names == nil || len(t.names) >= maxNames {
		t.names = map[netip.Addr]netaddr.Host{}
	}
	hash := fnv.New32a()
	hash.Write([]byte(name.String()))
	base, size := binary.BigEndian.Uint32(synthetic.Addr().AsSlice()), uint32(1)<<(32-synthetic.Bits())
	for offset := hash.Sum32(); ; offset++ {
		addr := netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, base+offset%size)))
		if holder, taken := t.names[addr]; !taken || holder == name {
			t.names[addr] = name
			return addr
		}
	}
}

// hostAt returns the name that an address stands for, or else the address.
func (g *Gateway) hostAt(addr netip.Addr) netaddr.Host {
	g.names.mu.Lock()
	defer g.names.mu.Unlock()
	if name, ok := g.names.names[addr]; ok {
		return name
	}
	return netaddr.HostOf(addr)
}

// answerDNS asks no other server. The real lookup happens when a connection is made.
func (g *Gateway) answerDNS(packet []byte) []byte {
	var query dns.Msg
	if query.Unpack(packet) != nil || query.Response || len(query.Question) != 1 {
		return nil
	}
	question := query.Question[0]
	answer := new(dns.Msg).SetRcode(&query, dns.RcodeNameError)
	answer.RecursionAvailable = true

	if name, err := netaddr.ParseHost(question.Name); err == nil && name.IsName() && !strings.HasSuffix(name.String(), ".arpa") {
		denial := g.decideLookup(name)
		switch {
		case denial == nil && question.Qtype == dns.TypeA:
			answer.Answer = []dns.RR{&dns.A{
				Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: answerTTL},
				A:   g.names.assign(name).AsSlice(),
			}}
			fallthrough
		case denial == nil:
			answer.Rcode = dns.RcodeSuccess
		case question.Qtype != dns.TypeAAAA: // which comes with each A
			g.deny(policy.Attempt{Host: name.String()}, denial)
		}
	}
	packed, _ := answer.Pack() // a question that does not pack gets no answer
	return packed
}

func (g *Gateway) decideLookup(name netaddr.Host) *policy.Denial {
	offline, known := g.offline(name)
	if !offline {
		return g.network.Load().Lookup(name)
	}
	if !known {
		return notInCassette(name.String())
	}
	return nil
}

func notInCassette(target string) *policy.Denial {
	return &policy.Denial{Target: target, Rule: "the cassette", Reason: "a replay has no network, and the recording has no exchange with this host"}
}
