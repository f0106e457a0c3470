package policy

import (
	"net/http"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

// Protocol is what the gateway takes a connection to speak.
type Protocol string

// The protocols. TCP is passed on unread.
const (
	TCP      Protocol = "tcp"
	HTTP     Protocol = "http"
	Postgres Protocol = "postgres"
)

// PackagesRule starts the name of each rule for a package mirror.
const PackagesRule = alert.PackagesRule

const postgresPort = 5432

var (
	defaultPorts = []uint16{80, 443}
	readMethods  = []string{http.MethodGet, http.MethodHead, http.MethodOptions}
)

// Rule allows some traffic.
type Rule struct {
	// Name says where the rule comes from, for messages and records.
	Name string
	Host netaddr.Pattern
	// Ports is nil for all of them.
	Ports []uint16
	// Protocol is empty for a rule that takes any.
	Protocol Protocol
	// Methods and Paths are nil for all of them.
	Methods []string
	Paths   []netaddr.PathPattern

	// AskAll holds each request, each statement that is not a read, or each
	// connection. AskMethods holds requests of those methods.
	AskAll     bool
	AskMethods []string

	// Secret names what the broker adds.
	Secret string
	// Private lets the host be a private or loopback address.
	Private bool
	// Trusted says that what the host answers holds no instructions of an attacker's.
	Trusted bool
	// NoTLS lets a database on a private address be reached without TLS.
	NoTLS bool

	// ReadOnly refuses bodies and upgrades, whatever the method.
	ReadOnly bool
	// Login is a package mirror's Authorization header, from the host's settings.
	Login string
	// LoginBelow is the URL that a request must start with to be given it.
	LoginBelow string
	// ByCaller is set on the rules that an API caller asked for.
	ByCaller bool
}

func (r *Rule) covers(to netaddr.Endpoint) bool {
	return r.Host.Matches(to.Host) && (r.Ports == nil || slices.Contains(r.Ports, to.Port))
}

func (r *Rule) permits(method string, path netaddr.Path) bool {
	return (r.Methods == nil || slices.Contains(r.Methods, method)) &&
		(r.Paths == nil || slices.ContainsFunc(r.Paths, func(p netaddr.PathPattern) bool { return p.Matches(path) }))
}

func (r *Rule) holdsLike(method string, path netaddr.Path) bool {
	return (r.AskAll && (r.Methods == nil || slices.Contains(r.Methods, method)) || slices.Contains(r.AskMethods, method)) &&
		slices.ContainsFunc(r.Paths, func(p netaddr.PathPattern) bool { return p.Resembles(path) })
}

// protocolOn returns what the rule must read on a port, or "" if nothing.
func (r *Rule) protocolOn(port uint16) Protocol {
	switch {
	case r.Protocol != "":
		return r.Protocol
	case r.Methods != nil || r.Paths != nil || r.AskMethods != nil:
		return HTTP
	case port == postgresPort && (r.Secret != "" || r.AskAll):
		return Postgres
	case r.Secret != "" || r.AskAll && slices.Contains(defaultPorts, port):
		return HTTP
	}
	return ""
}

// Egress is a profile's ceiling on the network.
type Egress struct {
	// Open allows the public internet, unless the caller says otherwise.
	Open     bool
	Packages bool
	// TrustPackages is Rule.Trusted for the mirrors.
	TrustPackages bool
	// AskWrites holds whatever is not plainly a read, under every rule.
	AskWrites       bool
	CallersMayAllow []netaddr.Pattern
	Allow           []Rule
	Caps            Caps
	// Place is its key in the policy, if that is not the profile's.
	Place string
}

// Caps bound one sandbox's traffic. Bytes count in both directions.
type Caps struct {
	// Rate is in bytes a second.
	Rate        Size
	Total       Size
	Connections int
}
