package netaddr

import (
	"fmt"
	"net/netip"
	"strings"
)

// Pattern is a set of hosts: one name, the names below a domain (*.example.com),
// a range of addresses, or every host (*).
type Pattern struct {
	// name is a whole name, or starts with a dot and is a suffix.
	name     string
	prefix   netip.Prefix
	anything bool
}

// Anything matches every host.
var Anything = Pattern{anything: true}

// ParsePattern reads a pattern.
func ParsePattern(text string) (Pattern, error) {
	if text == "*" {
		return Anything, nil
	}
	if prefix, err := netip.ParsePrefix(text); err == nil {
		if addr := prefix.Addr(); addr.Is4In6() && prefix.Bits() >= 96 {
			prefix = netip.PrefixFrom(addr.Unmap(), prefix.Bits()-96)
		}
		return Pattern{prefix: prefix.Masked()}, nil
	}
	domain, wildcard := strings.CutPrefix(text, "*.")
	host, err := ParseHost(domain)
	switch {
	case err != nil || wildcard && !host.IsName():
		return Pattern{}, fmt.Errorf("%.100q is not a host (example.com), a wildcard (*.example.com) or a range (203.0.113.0/24)", text)
	case wildcard:
		return Pattern{name: "." + host.name}, nil
	}
	return Exactly(host), nil
}

// Exactly returns the pattern of one host.
func Exactly(host Host) Pattern {
	if host.IsName() {
		return Pattern{name: host.name}
	}
	return Pattern{prefix: netip.PrefixFrom(host.addr, host.addr.BitLen())}
}

// Matches reports whether the host is in the set. A range holds no name,
// whatever that name resolves to, and a wildcard does not hold its own domain.
func (p Pattern) Matches(host Host) bool { return p.Covers(Exactly(host)) }

// Covers reports whether every host of other is in the set.
func (p Pattern) Covers(other Pattern) bool {
	switch {
	case p.anything:
		return true
	case p.prefix.IsValid():
		return other.prefix.IsValid() && p.prefix.Bits() <= other.prefix.Bits() && p.prefix.Contains(other.prefix.Addr())
	case strings.HasPrefix(p.name, "."):
		return strings.HasSuffix(other.name, p.name)
	}
	return p.name != "" && p.name == other.name
}

// Covering returns every pattern that Covers this one, so that a map can find them among many.
func (p Pattern) Covering() []Pattern {
	all := []Pattern{Anything}
	for bits := range p.prefix.Bits() + 1 {
		all = append(all, Pattern{prefix: netip.PrefixFrom(p.prefix.Addr(), bits).Masked()})
	}
	for i := range len(p.name) {
		if i == 0 || p.name[i] == '.' {
			all = append(all, Pattern{name: p.name[i:]})
		}
	}
	return all
}

// Overlaps reports whether any host is in both sets.
func (p Pattern) Overlaps(other Pattern) bool { return p.Covers(other) || other.Covers(p) }

// Prefix returns the range of a pattern that is one.
func (p Pattern) Prefix() (netip.Prefix, bool) { return p.prefix, p.prefix.IsValid() }

// IsBlanket reports whether the pattern is every host, or every address of a family.
func (p Pattern) IsBlanket() bool { return p.anything || p.prefix.IsValid() && p.prefix.Bits() == 0 }

// Specificity orders patterns that match one host: a whole name first, then
// the longest wildcard.
func (p Pattern) Specificity() int {
	if p.name != "" && p.name[0] != '.' {
		return 2 * maxName
	}
	return len(p.name) + max(p.prefix.Bits(), 0)
}

func (p Pattern) String() string {
	switch {
	case p.anything:
		return "*"
	case p.prefix.IsSingleIP():
		return p.prefix.Addr().String()
	case p.prefix.IsValid():
		return p.prefix.String()
	case strings.HasPrefix(p.name, "."):
		return "*" + p.name
	}
	return p.name
}

// MarshalText implements encoding.TextMarshaler.
func (p Pattern) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Pattern) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePattern(string(text))
	return err
}
