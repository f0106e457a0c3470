package netaddr

import (
	"net/netip"
	"slices"
)

// Class is what kind of place an address is. A higher one is harder to reach.
type Class int

// The classes.
const (
	Public Class = iota
	// Private takes an operator's rule that says so.
	Private
	// Forbidden is never dialled: metadata services, link-local and what is no host at all.
	Forbidden
)

func prefixes(texts ...string) []netip.Prefix {
	parsed := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		parsed[i] = netip.MustParsePrefix(text)
	}
	return parsed
}

var (
	forbidden = prefixes(
		"0.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "255.255.255.255/32", "::/128", "fe80::/10", "ff00::/8",
		// Metadata services outside link-local: Alibaba, Azure, Oracle, and on IPv6 AWS, Google, Oracle and Scaleway.
		"100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32",
		"fd00:ec2::/32", "fd20:ce::254/128", "fd00:c1::a9fe:a9fe/128", "fd00:42::42/128",
	)
	private = prefixes(
		"10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "240.0.0.0/4",
	)
	globalUnicast = netip.MustParsePrefix("2000::/3")

	// These carry an IPv4 address in their last four bytes: compatible, translated and NAT64.
	lastFourBytes = prefixes("::/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48")
	localNAT64    = netip.MustParsePrefix("64:ff9b:1::/48")
	sixToFour     = netip.MustParsePrefix("2002::/16")
	teredo        = netip.MustParsePrefix("2001::/32")
)

func within(set []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(set, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Classify classes an address. One that hides IPv4 in IPv6 is classed as what is inside.
func Classify(addr netip.Addr) Class {
	addr = addr.Unmap().WithZone("")
	switch inside, hides := Embedded(addr); {
	case !addr.IsValid() || within(forbidden, addr):
		return Forbidden
	case hides && localNAT64.Contains(addr):
		// Its operator chooses where the IPv4 address sits, so it may be any.
		return max(Private, Classify(inside))
	case hides:
		return Classify(inside)
	case within(private, addr) || addr.Is6() && !globalUnicast.Contains(addr):
		return Private
	}
	return Public
}

// Embedded returns the IPv4 address that packets for an IPv6 one end up at.
func Embedded(addr netip.Addr) (netip.Addr, bool) {
	b := addr.As16()
	switch {
	case !addr.Is6() || addr == netip.IPv6Loopback():
		return addr, false
	case sixToFour.Contains(addr):
		return netip.AddrFrom4([4]byte(b[2:6])), true
	case teredo.Contains(addr):
		return netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]}), true
	case addr.Is4In6() || within(lastFourBytes, addr):
		return netip.AddrFrom4([4]byte(b[12:])), true
	}
	return addr, false
}
