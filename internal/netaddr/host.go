// Package netaddr parses host names, addresses and URL paths once, into types
// that have one spelling each, and says what kind of place an address is.
// It never uses the network.
package netaddr

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

const maxName = 253

var (
	// Underscores are not legal in a host name, but real ones have them.
	toASCII   = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false), idna.BidiRule())
	plainName = regexp.MustCompile(`^([a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?\.)*[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?$`)
	// A resolver may take a name that ends in a number for an address, as with 0x7f.1.
	endsInNumber = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
)

// Host is a name in lower-case ASCII without a final dot, or an address.
type Host struct {
	name string
	addr netip.Addr
}

// ParseHost reads any spelling of a host, without a port.
func ParseHost(text string) (Host, error) {
	if len(text) > 4*maxName {
		return Host{}, errors.New("the host name is too long")
	}
	bare, bracketed := strings.CutPrefix(text, "[")
	if bare, closed := strings.CutSuffix(bare, "]"); bracketed == closed {
		if addr, err := netip.ParseAddr(bare); err == nil && addr.Zone() == "" && (!bracketed || addr.Is6()) {
			return HostOf(addr), nil
		}
	}
	name, err := toASCII.ToASCII(text)
	name = strings.TrimSuffix(name, ".")
	if addr, err := netip.ParseAddr(name); err == nil && addr.Is4() {
		return HostOf(addr), nil
	}
	if err == nil && strings.Contains(name, "xn--") {
		// What decodes to a name with another spelling must not pass for a new one.
		if again, againErr := toASCII.ToASCII(name); againErr != nil || again != name {
			name = ""
		}
	}
	if err != nil || len(name) > maxName || !plainName.MatchString(name) || endsInNumber.MatchString(name) {
		return Host{}, fmt.Errorf("%.100q is not a host name or an address", text)
	}
	return Host{name: name}, nil
}

// HostOf returns the host that is an address.
func HostOf(addr netip.Addr) Host { return Host{addr: addr.Unmap().WithZone("")} }

// Addr returns the address of a host that is one.
func (h Host) Addr() (netip.Addr, bool) { return h.addr, h.addr.IsValid() }

// IsName reports whether the host is a name.
func (h Host) IsName() bool { return h.name != "" }

func (h Host) String() string {
	if h.addr.IsValid() {
		return h.addr.String()
	}
	return h.name
}

// Endpoint is where a connection goes.
type Endpoint struct {
	Host Host
	Port uint16
}

// ParseEndpoint reads a host with a port, which is defaultPort if it has none.
func ParseEndpoint(text string, defaultPort uint16) (Endpoint, error) {
	text, port, err := CutPort(text)
	if err != nil {
		return Endpoint{}, err
	}
	if port == 0 {
		port = defaultPort
	}
	host, err := ParseHost(text)
	return Endpoint{host, port}, err
}

// CutPort splits off a port, if there is one.
func CutPort(text string) (host string, port uint16, err error) {
	i := strings.LastIndexByte(text, ':')
	if i < 0 || strings.Contains(text[:i], ":") && !strings.HasSuffix(text[:i], "]") {
		return text, 0, nil
	}
	port, err = ParsePort(text[i+1:])
	return text[:i], port, err
}

// ParsePort reads a port.
func ParsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%.20q is not a port from 1 to 65535", text)
	}
	return uint16(port), nil
}

func (e Endpoint) String() string {
	return net.JoinHostPort(e.Host.String(), strconv.Itoa(int(e.Port)))
}

// IsLoopback reports whether a URL's host, as a name or an address, can only be this machine.
func IsLoopback(host string) bool {
	address, _ := netip.ParseAddr(host) // a name is no loopback address
	return address.IsLoopback() || strings.EqualFold(host, "localhost")
}
