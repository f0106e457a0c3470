package policy

import (
	"cmp"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

const maxListed = 1000

// unsettable are the headers that decide where a request goes or ends.
var unsettable = []string{
	"Host", "Content-Length", "Transfer-Encoding", "Connection", "Upgrade", "Te", "Trailer", "Proxy-Authorization", "Accept-Encoding",
}

// NetworkRequest is what a caller asks of the network. Its JSON is stored with the sandbox.
type NetworkRequest struct {
	// NoInternet is allow_internet_access: false. True is not kept: it opens
	// nothing that the profile does not, and older clients always send it.
	NoInternet bool     `json:"noInternet,omitempty"`
	AllowOut   []string `json:"allowOut,omitempty"`
	DenyOut    []string `json:"denyOut,omitempty"`
	// Headers are set on HTTPS requests, by host. They allow nothing.
	Headers map[string]map[string]string `json:"headers,omitempty"`
	Proxy   *CallerProxy                 `json:"proxy,omitempty"`
	Inbound Inbound                      `json:"inbound,omitzero"`

	// Operator is beyond the ceiling. Only an admin may set it.
	Operator OperatorGrants `json:"operator,omitzero"`
}

// OperatorGrants are the --allow flags of caisson run.
type OperatorGrants struct {
	Allow        []string `json:"allow,omitempty"`
	AllowPrivate []string `json:"allowPrivate,omitempty"`
	Packages     bool     `json:"packages,omitempty"`
}

// IsZero reports whether nothing is granted.
func (g OperatorGrants) IsZero() bool { return len(g.Allow)+len(g.AllowPrivate) == 0 && !g.Packages }

// CallerProxy is a SOCKS5 proxy that a caller names.
type CallerProxy struct {
	Address  string `json:"address"`
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
	TLS      struct {
		Enabled    bool   `json:"enabled"`
		ServerName string `json:"serverName,omitempty"`
		CACert     string `json:"caCert,omitempty"`
	} `json:"tls,omitzero"`
}

// HeaderRule is a caller's headers for some hosts.
type HeaderRule struct {
	Host netaddr.Pattern
	Set  map[string]string
}

// UsesMirrors reports whether Network will want the package mirrors.
func (p Profile) UsesMirrors(request NetworkRequest) bool {
	return p.Egress.Packages || request.Operator.Packages
}

// Network returns what a sandbox may reach, or says what is beyond the ceiling.
func (p Profile) Network(request NetworkRequest, mirrors []Rule) (*Network, error) {
	if len(request.AllowOut)+len(request.DenyOut)+len(request.Headers)+len(request.Operator.Allow)+len(request.Operator.AllowPrivate) > maxListed {
		return nil, fault.New(fault.TooLarge, "the network options name more than %d hosts", maxListed)
	}
	n := &Network{profile: p.Name, egress: p.Egress, onlyNamed: request.NoInternet}
	if p.UsesMirrors(request) {
		n.granted = slices.Clone(mirrors)
	}
	err := cmp.Or(
		n.grantOperator(request.Operator.AllowPrivate, "--allow-private", true),
		n.grantOperator(request.Operator.Allow, "--allow", false),
		n.grantCaller(request.AllowOut),
		n.deny(request.DenyOut),
		n.setHeaders(request.Headers),
		n.setProxy(request.Proxy),
		request.Inbound.check(),
	)
	if err != nil {
		return nil, err
	}
	if p.Egress.Open {
		n.granted = append(n.granted, Rule{Name: n.Key("open"), Host: netaddr.Anything, ByCaller: true})
	}
	return n, nil
}

// parseTarget reads HOST or HOST:PORT as a rule. As on E2B, an address without
// a port has them all, and a name has those of the web.
func parseTarget(text, source string) (Rule, error) {
	if _, rest, isURL := strings.Cut(text, "://"); isURL {
		host, _, _ := strings.Cut(rest, "/")
		return Rule{}, fault.New(fault.Invalid, "%s takes a host, such as %.100q, and not a URL", source, host)
	}
	host, port, err := netaddr.CutPort(text)
	rule := Rule{Name: source + " " + text}
	if err == nil {
		rule.Host, err = netaddr.ParsePattern(host)
	}
	if err != nil {
		return rule, fault.New(fault.Invalid, "%s: %v", source, err)
	}
	if _, isRange := rule.Host.Prefix(); port != 0 {
		rule.Ports = []uint16{port}
	} else if !isRange {
		rule.Ports = defaultPorts
	}
	return rule, nil
}

// rangeClass is the class of a range that lies within one, and else Public.
func rangeClass(pattern netaddr.Pattern) netaddr.Class {
	prefix, isRange := pattern.Prefix()
	// A wider one than fc00::/7 can have public addresses between two ends that are not.
	if !isRange || prefix.Bits() < 7 {
		return netaddr.Public
	}
	last := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < 8*len(last); bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	end, _ := netip.AddrFromSlice(last)
	return min(netaddr.Classify(prefix.Addr()), netaddr.Classify(end))
}

func (n *Network) grantOperator(targets []string, flag string, private bool) error {
	for _, text := range targets {
		rule, err := parseTarget(text, flag)
		if err != nil {
			return err
		}
		// One who writes a private address means it. A name could be made to resolve anywhere.
		rule.Private = private || rangeClass(rule.Host) == netaddr.Private
		n.granted = append(n.granted, rule)
	}
	return nil
}

func (n *Network) callersMayAllow(pattern netaddr.Pattern) bool {
	return n.egress.Open || slices.ContainsFunc(n.egress.CallersMayAllow, func(p netaddr.Pattern) bool { return p.Covers(pattern) })
}

func (n *Network) grantCaller(targets []string) error {
	const source = "network.allowOut"
	operators := n.Rules()
	for _, text := range targets {
		rule, err := parseTarget(text, source)
		if err != nil {
			return err
		}
		n.named, rule.ByCaller = append(n.named, rule.Host), true
		if rule.Host.IsBlanket() {
			n.named = append(n.named, netaddr.Anything)
		}
		alreadyAllowed := slices.ContainsFunc(operators, func(r Rule) bool { return r.Host.Covers(rule.Host) })
		switch {
		case rule.Host.IsBlanket() && !n.egress.Open:
			return fault.New(fault.Invalid, "%s: %s is the whole internet, which takes %s: true in the policy; name the hosts instead",
				source, rule.Host, n.Key("open"))
		case slices.ContainsFunc(n.egress.Allow, func(r Rule) bool { return r.Host.Covers(rule.Host) && !r.Host.IsBlanket() }):
			// The profile's rules govern that host, on its other ports too.
		case rangeClass(rule.Host) == netaddr.Public && n.callersMayAllow(rule.Host):
			n.granted = append(n.granted, rule)
		case alreadyAllowed: // it narrows, and adds nothing
		case rangeClass(rule.Host) != netaddr.Public:
			return fault.New(fault.Invalid, "%s: %s is not a public address; a private one takes a rule with private: true in %s",
				source, rule.Host, n.Key("allow"))
		default:
			return fault.New(fault.Invalid, "%s: %s is not in %s; add it there in the policy", source, rule.Host, n.Key("callers_may_allow"))
		}
	}
	return nil
}

func (n *Network) deny(ranges []string) error {
	for _, text := range ranges {
		pattern, err := netaddr.ParsePattern(text)
		prefix, isRange := pattern.Prefix()
		if err != nil || !isRange {
			return fault.New(fault.Invalid, "network.denyOut takes addresses and ranges, and %.100q is neither", text)
		}
		n.onlyNamed = n.onlyNamed || prefix.Bits() == 0 && prefix.Addr().Is4()
		n.denied = append(n.denied, pattern)
	}
	return nil
}

// CheckHeader says whether a header may be set on a guest's behalf.
func CheckHeader(name, value string) error {
	if !httpguts.ValidHeaderFieldName(name) || slices.Contains(unsettable, http.CanonicalHeaderKey(name)) || IsMethodOverride(name) {
		return fault.New(fault.Invalid, "the header %.100q cannot be set", name)
	}
	if !httpguts.ValidHeaderFieldValue(value) {
		return fault.New(fault.Invalid, "the value of the header %.100q has a line break or another control character", name)
	}
	return nil
}

func (n *Network) setHeaders(byHost map[string]map[string]string) error {
	for _, host := range slices.Sorted(maps.Keys(byHost)) {
		pattern, err := netaddr.ParsePattern(host)
		if err != nil {
			return fault.New(fault.Invalid, "network.rules: %v", err)
		}
		for name, value := range byHost[host] {
			if err := CheckHeader(name, value); err != nil {
				return err
			}
		}
		if len(byHost[host]) > 0 {
			n.headers = append(n.headers, HeaderRule{pattern, byHost[host]})
		}
	}
	slices.SortStableFunc(n.headers, func(a, b HeaderRule) int { return b.Host.Specificity() - a.Host.Specificity() })
	return nil
}

func (n *Network) setProxy(proxy *CallerProxy) error {
	if proxy == nil {
		return nil
	}
	at, err := netaddr.ParseEndpoint(proxy.Address, 0)
	switch pattern := netaddr.Exactly(at.Host); {
	case err != nil || at.Port == 0:
		return fault.New(fault.Invalid, "network.egressProxy needs an address such as proxy.example.com:1080")
	case rangeClass(pattern) != netaddr.Public || !n.callersMayAllow(pattern):
		return fault.New(fault.Invalid, "network.egressProxy: %s is not a public host in %s", at.Host, n.Key("callers_may_allow"))
	}
	n.Proxy = proxy
	return nil
}
