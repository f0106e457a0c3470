package egress

import (
	"encoding/binary"
	"testing"

	"golang.org/x/time/rate"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

func TestN7AConnectionPastTheRateIsRefused(t *testing.T) {
	g := attach(t)
	g.gateway.actions = rate.NewLimiter(0, 1)
	to := g.lookUp(allowedName)
	for i, want := range []header.TCPFlags{header.TCPFlagSyn, header.TCPFlagRst} {
		syn := synPacket(to, 80)
		binary.BigEndian.PutUint16(syn[header.IPv4MinimumSize:], uint16(50_000+i)) // the source port
		if got := header.TCP(g.exchange(syn, header.TCPProtocolNumber)).Flags(); !got.Contains(want) {
			t.Errorf("connection %d got %v, want %v", i+1, got, want)
		}
	}
}
