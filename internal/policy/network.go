package policy

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

// Denial is a refusal, in words that a model can act on.
type Denial struct {
	// Target is the host, endpoint or request that was refused.
	Target string `json:"target"`
	// Rule is the place in the policy that refused it.
	Rule   string `json:"rule"`
	Reason string `json:"reason"`
}

func (d *Denial) Error() string {
	return fmt.Sprintf("%s is denied by %s: %s", d.Target, d.Rule, d.Reason)
}

// Network decides what one sandbox may reach. It is never changed, and looks
// nothing up. The zero value allows nothing.
type Network struct {
	profile string
	egress  Egress
	// granted are the rules beyond the profile's own: mirrors, then what was asked for.
	granted []Rule

	// onlyNamed is the caller's "deny all": just what named holds is left.
	onlyNamed bool
	named     []netaddr.Pattern
	denied    []netaddr.Pattern

	headers []HeaderRule
	// Proxy is the caller's own, for the traffic that the caller's rules allow.
	Proxy *CallerProxy
	// ReadHTTP opens all that is HTTP, as recording and the three-way rule need.
	ReadHTTP bool
}

// Caps returns the caps on traffic.
func (n *Network) Caps() Caps { return n.egress.Caps }

// Key returns the place in the policy of one of the profile's egress settings.
func (n *Network) Key(setting string) string {
	return cmp.Or(n.egress.Place, "profiles."+n.profile+".egress") + "." + setting
}

// Rules returns all the rules, in the order that they are tried.
func (n *Network) Rules() []Rule { return slices.Concat(n.egress.Allow, n.granted) }

// RulesOnHost returns the rules that hold a host, on whatever port.
func (n *Network) RulesOnHost(host netaddr.Host) (found []*Rule) {
	for _, rules := range [][]Rule{n.egress.Allow, n.granted} {
		for i := range rules {
			if rules[i].Host.Matches(host) {
				found = append(found, &rules[i])
			}
		}
	}
	return found
}

func (n *Network) callerNamed(host netaddr.Host) bool {
	return slices.ContainsFunc(n.named, func(p netaddr.Pattern) bool { return p.Matches(host) })
}

func (n *Network) checkNarrowing(host netaddr.Host, target string) *Denial {
	if n.onlyNamed && !n.callerNamed(host) {
		return &Denial{target, "the sandbox's network options", "it was created without internet access; name the host in network.allowOut"}
	}
	return nil
}

func (n *Network) noRule(target string, host netaddr.Host, ports string) *Denial {
	fix := fmt.Sprintf("add {host: %s%s} to that list", host, ports)
	if slices.ContainsFunc(n.egress.CallersMayAllow, func(p netaddr.Pattern) bool { return p.Matches(host) }) {
		fix += ", or name it in the sandbox's network.allowOut"
	}
	return &Denial{target, n.Key("allow"), "no rule allows it; " + fix}
}

// Lookup says whether a name gets an address. One that does not is never resolved.
func (n *Network) Lookup(name netaddr.Host) *Denial {
	if n.RulesOnHost(name) == nil {
		return n.noRule(name.String(), name, "")
	}
	return n.checkNarrowing(name, name.String())
}

// rulesFor returns the rules that govern an endpoint. Where the profile has
// any, they alone do, or a caller could get round their methods, paths and ask.
func (n *Network) rulesFor(to netaddr.Endpoint) (found []*Rule) {
	for _, rules := range [][]Rule{n.egress.Allow, n.granted} {
		for i := range rules {
			if rules[i].covers(to) {
				found = append(found, &rules[i])
			}
		}
		if found != nil {
			break
		}
	}
	return found
}

// Route is how a connection is carried.
type Route struct {
	// Rule governs it. On HTTP each request finds its own.
	Rule     *Rule
	Protocol Protocol
	// MaybeOther is set where HTTP is only a guess, and what is not HTTP is carried as TCP.
	MaybeOther bool
	// Ask holds the connection if it is carried as TCP, and writes if as PostgreSQL.
	Ask bool
}

// Connect decides on a new connection.
func (n *Network) Connect(to netaddr.Endpoint) (Route, *Denial) {
	rules := n.rulesFor(to)
	if rules == nil {
		ports := ""
		if !slices.Contains(defaultPorts, to.Port) {
			ports = fmt.Sprintf(", ports: [%d]", to.Port)
		}
		return Route{}, n.noRule(to.String(), to.Host, ports)
	}
	if denial := n.checkNarrowing(to.Host, to.String()); denial != nil {
		return Route{}, denial
	}
	first := rules[0]
	route := Route{Rule: first, Protocol: first.protocolOn(to.Port), Ask: first.AskAll || n.egress.AskWrites}
	if addr, literal := to.Host.Addr(); literal {
		// If any rule can reach it, the request that finds another is refused as it dials.
		reaching := first
		if i := slices.IndexFunc(rules, func(r *Rule) bool { return r.Private }); i >= 0 && route.Protocol == HTTP {
			reaching = rules[i]
		}
		if denial := n.Address(reaching, to, addr, netaddr.Classify(addr)); denial != nil {
			return Route{}, denial
		}
	}
	switch {
	case route.Protocol != "":
	case first.AskAll:
		route.Protocol = TCP
	case to.Port == 80 || n.egress.AskWrites || n.ReadHTTP || n.HeadersFor(to.Host) != nil:
		route.Protocol, route.MaybeOther = HTTP, !slices.Contains(defaultPorts, to.Port)
	default:
		route.Protocol = TCP
	}
	return route, nil
}

// Address decides on the address that is about to be dialled for an endpoint.
func (n *Network) Address(rule *Rule, to netaddr.Endpoint, addr netip.Addr, class netaddr.Class) *Denial {
	switch {
	case class == netaddr.Forbidden:
		return &Denial{to.String(), "Caisson itself", "it is a metadata, link-local or reserved address, which no policy can open"}
	case class == netaddr.Private && !rule.Private:
		return &Denial{to.String(), rule.Name, "it is a private or loopback address, which takes an operator's rule with private: true"}
	}
	inside, _ := netaddr.Embedded(addr)
	for _, host := range []netaddr.Host{netaddr.HostOf(addr), netaddr.HostOf(inside)} {
		i := slices.IndexFunc(n.denied, func(p netaddr.Pattern) bool { return p.Matches(host) })
		if i >= 0 && !n.callerNamed(to.Host) && !n.callerNamed(host) {
			return &Denial{to.String(), "the sandbox's network.denyOut", "its address is in " + n.denied[i].String()}
		}
	}
	return nil
}

// HTTPRequest is what a decision on a request rests on.
type HTTPRequest struct {
	To     netaddr.Endpoint
	Method string
	Path   netaddr.Path
	// Overrides are the methods that its headers or query ask the server to take it for.
	Overrides []string
	HasBody   bool
	// Upgrade is set if it asks for a WebSocket, which carries writes whatever its method.
	Upgrade bool
}

// Request decides on an HTTP request. The first rule that fits it applies.
func (n *Network) Request(r HTTPRequest) (rule *Rule, ask bool, _ *Denial) {
	if route, denial := n.Connect(r.To); denial != nil || route.Protocol == Postgres {
		return nil, false, cmp.Or(denial, &Denial{r.To.String(), n.Key("allow"), "the rule for it is for PostgreSQL"})
	}
	target := fmt.Sprintf("%.32s %s%.200s", r.Method, r.To, netaddr.EscapePath(r.Path.String()))
	rules := n.rulesFor(r.To)
	methods := append([]string{r.Method}, r.Overrides...)
	if slices.Contains(methods, http.MethodConnect) || slices.Contains(methods, http.MethodTrace) {
		return nil, false, &Denial{target, "Caisson itself", "CONNECT and TRACE are never passed on"}
	}
	// It must not slip past a rule for its path, to a later one that does not ask.
	if r.Path.Ambiguous() && slices.ContainsFunc(rules, func(rule *Rule) bool { return rule.Paths != nil }) {
		return nil, false, &Denial{target, rules[0].Name, "the rules for this host name paths, and this path has dot segments, doubled slashes or backslashes"}
	}
	first := func(method string) int {
		return slices.IndexFunc(rules, func(rule *Rule) bool {
			return rule.permits(method, r.Path) && (!rule.ReadOnly || !r.HasBody && !r.Upgrade)
		})
	}
	// A server may or may not heed an override, so one rule must govern it either way.
	i := first(r.Method)
	if i < 0 || slices.ContainsFunc(r.Overrides, func(method string) bool { return first(method) != i }) {
		rule = rules[max(i, 0)]
		return nil, false, &Denial{target, rule.Name, rule.describeLimits()}
	}
	rule = rules[i]
	ask = rule.AskAll || r.Upgrade && (n.egress.AskWrites || rule.AskMethods != nil) || r.HasBody && n.egress.AskWrites
	for _, method := range methods {
		ask = ask || slices.Contains(rule.AskMethods, method) || n.egress.AskWrites && !slices.Contains(readMethods, method)
		// Another spelling of a path that an earlier rule holds must not pass unasked.
		ask = ask || slices.ContainsFunc(rules[:i], func(earlier *Rule) bool { return earlier.holdsLike(method, r.Path) })
	}
	return rule, ask, nil
}

// IsMethodOverride reports whether a header makes many servers take a request for one of another method.
func IsMethodOverride(name string) bool {
	return slices.Contains([]string{"x-http-method-override", "x-http-method", "x-method-override"}, strings.ReplaceAll(strings.ToLower(name), "_", "-"))
}

func (r *Rule) describeLimits() string {
	if r.ReadOnly {
		return "package mirrors are read-only; a write takes a rule of its own"
	}
	methods, paths := "any method", "any path"
	if r.Methods != nil {
		methods = cmp.Or(strings.Join(r.Methods, ", "), "no method")
	}
	if r.Paths != nil {
		paths = cmp.Or(strings.Trim(fmt.Sprint(r.Paths), "[]"), "no path")
	}
	return fmt.Sprintf("it allows %s on %s; use one of those, or add to its methods or paths", methods, paths)
}

// HeadersFor returns the headers that the caller has set for a host.
func (n *Network) HeadersFor(host netaddr.Host) map[string]string {
	for _, rule := range n.headers {
		if rule.Host.Matches(host) {
			return rule.Set
		}
	}
	return nil
}
