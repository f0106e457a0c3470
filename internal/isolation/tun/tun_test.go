package tun

import (
	"bytes"
	"slices"
	"testing"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"pgregory.net/rapid"
)

func TestASegmentGetsItsChecksumAndNothingElseChanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		segment := rapid.SliceOfN(rapid.Byte(), 0, 200).Draw(t, "segment")
		protocol := rapid.SampledFrom([]tcpip.TransportProtocolNumber{header.TCPProtocolNumber, header.UDPProtocolNumber}).Draw(t, "protocol")
		from, to := tcpip.AddrFrom4([4]byte{198, 51, 100, 7}), tcpip.AddrFrom4([4]byte{10, 200, 0, 2})
		packet := header.IPv4(append(make([]byte, header.IPv4MinimumSize), segment...))
		packet.Encode(&header.IPv4Fields{TotalLength: uint16(len(packet)), Protocol: uint8(protocol), SrcAddr: from, DstAddr: to})
		original := slices.Clone(packet)

		sent := header.IPv4(slices.Concat(WithChecksum(packet)...))
		if protocol == header.TCPProtocolNumber && len(segment) >= header.TCPMinimumSize {
			if checksum.Checksum(sent.Payload(), header.PseudoHeaderChecksum(protocol, from, to, uint16(len(segment)))) != 0xffff {
				t.Fatal("the checksum is wrong")
			}
			header.TCP(sent.Payload()).SetChecksum(header.TCP(segment).Checksum())
		}
		if !bytes.Equal(sent, original) || !bytes.Equal(packet, original) {
			t.Fatalf("%x was sent as %x, and left as %x", original, sent, packet)
		}
	})
}
