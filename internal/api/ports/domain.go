package ports

import (
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

var (
	// A domain's last label is no number, since no name can be put below an address.
	domainName = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)
	// portLabel is the label below the domain that makes a host a sandbox's.
	portLabel = regexp.MustCompile(`(?s)^([0-9]+)-(.*)$`)
	sandboxID = regexp.MustCompile(`^[a-z0-9]{1,57}$`)
)

// Domain is what follows PORT-ID. in the host of a sandbox's port.
type Domain struct{ name, port string }

// ParseDomain reads a name, which may have a port.
func ParseDomain(text string) (Domain, error) {
	name, port, hasPort := strings.Cut(strings.ToLower(text), ":")
	if _, valid := parsePort(port); hasPort && !valid || !domainName.MatchString(name) {
		return Domain{}, fmt.Errorf("%.100q is not a name such as sandboxes.example.net or localhost:8443", text)
	}
	return Domain{name, port}, nil
}

func (d Domain) String() string { return strings.TrimSuffix(d.name+":"+d.port, ":") }

// parsePort takes one spelling, so that a port has one origin.
func parsePort(text string) (uint16, bool) {
	number, err := strconv.ParseUint(text, 10, 16)
	return uint16(number), err == nil && text[0] != '0'
}

// target is a port of a sandbox.
type target struct {
	sandbox string
	port    uint16
}

func parseTarget(port, sandbox string) (target, error) {
	number, valid := parsePort(port)
	if !valid {
		return target{}, fault.New(fault.Invalid, "%.16q is not a port from 1 to 65535", port)
	}
	if !sandboxID.MatchString(sandbox) {
		return target{}, fault.New(fault.Invalid, "%.64q is not the ID of a sandbox", sandbox)
	}
	return target{sandbox, number}, nil
}

// match says whether a Host is a sandbox's, even one that is misspelt. The
// Host's own port does not count, since a proxy or a forwarded port changes it.
func (d Domain) match(host string) (_ target, isSandbox bool, _ error) {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	labels, below := strings.CutSuffix(strings.TrimSuffix(strings.ToLower(host), "."), "."+d.name)
	last := strings.LastIndexByte(labels, '.')
	parts := portLabel.FindStringSubmatch(labels[last+1:])
	if !below || parts == nil {
		return target{}, false, nil
	}
	if last >= 0 {
		return target{}, true, fault.New(fault.Invalid, "a sandbox's host is PORT-ID.%s, with nothing before it", d)
	}
	to, err := parseTarget(parts[1], parts[2])
	return to, true, err
}
