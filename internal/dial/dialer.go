// Package dial makes every connection that a guest or a caller can influence.
// It looks a name up at the last moment, and dials the address that it checked.
package dial

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/mirror"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	// Timeout bounds a lookup, a connection and a handshake, each.
	Timeout = 15 * time.Second
	// maxAddresses bounds how long a name with many dead addresses can take.
	maxAddresses = 3
)

// Check refuses an address, or returns nil.
type Check func(addr netip.Addr, class netaddr.Class) *policy.Denial

// Target is a connection to make.
type Target struct {
	netaddr.Endpoint
	Check Check
	// Untrusted is set where the operator did not choose the name, so that whoever
	// did may control what it resolves to.
	Untrusted bool
}

// World is a network, as a Dialer uses it.
type World interface {
	Lookup(ctx context.Context, name string) ([]netip.Addr, error)
	Connect(ctx context.Context, address string) (net.Conn, error)
}

// Dialer reaches the world as the host does: through its resolver, its proxy
// and its certificates.
type Dialer struct {
	// Lookup and Connect default to the host's network.
	Lookup  func(ctx context.Context, name string) ([]netip.Addr, error)
	Connect func(ctx context.Context, address string) (net.Conn, error)
	// OwnPorts returns those of Caisson's listeners, which are never dialled.
	OwnPorts func() []uint16

	outside policy.Outside
	proxy   func(*url.URL) (*url.URL, error)
	roots   func() *x509.CertPool
	extraCA []byte

	mu        sync.Mutex // guards the fields below
	local     []netip.Addr
	localAsOf time.Time
}

// New returns the dialer of a deployment.
func New(outside policy.Outside) (*Dialer, error) {
	d := &Dialer{
		outside:  outside,
		OwnPorts: func() []uint16 { return nil },
		Lookup: func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		},
		Connect: func(ctx context.Context, address string) (net.Conn, error) {
			return (&net.Dialer{Timeout: Timeout}).DialContext(ctx, "tcp", address)
		},
		proxy: proxyFunc(outside),
	}
	return d, d.loadTrust()
}

// Dial connects to a target, or returns a *policy.Denial or an error for Explain.
func (d *Dialer) Dial(ctx context.Context, target Target) (net.Conn, error) {
	proxy, err := d.proxyFor(target.Endpoint)
	if err != nil {
		return nil, err
	}
	if d.resolvesFor(proxy, target) {
		if err := d.Precheck(ctx, target); err != nil {
			return nil, err
		}
		return d.through(ctx, proxy, target.String())
	}
	return d.eachAddress(ctx, target, func(address string) (net.Conn, error) {
		if proxy != nil {
			return d.through(ctx, proxy, address)
		}
		return d.Connect(ctx, address)
	})
}

// eachAddress tries the addresses of a target that pass its check, until one connects.
func (d *Dialer) eachAddress(ctx context.Context, target Target, connect func(address string) (net.Conn, error)) (net.Conn, error) {
	addrs, err := d.resolve(ctx, target.Host)
	var refusal error
	tried := 0
	for _, addr := range addrs {
		if denial := d.Vet(target, addr); denial != nil {
			refusal = denial
		} else if tried++; tried <= maxAddresses && ctx.Err() == nil {
			conn, connectErr := connect(netip.AddrPortFrom(addr, target.Port).String())
			if connectErr == nil {
				return conn, nil
			}
			err = cmp.Or(err, connectErr)
		}
	}
	return nil, cmp.Or(err, refusal, ctx.Err(), errors.New("the name has no address"))
}

// Precheck is all that can be known of a name that a proxy will resolve. Behind
// a proxy, the host often cannot resolve outside names at all.
func (d *Dialer) Precheck(ctx context.Context, target Target) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	addrs, _ := d.resolve(ctx, target.Host)
	for _, addr := range addrs {
		if denial := d.Vet(target, addr); denial != nil {
			return denial
		}
	}
	return nil
}

func isLoopbackName(host netaddr.Host) bool {
	return strings.HasSuffix("."+host.String(), ".localhost") || host.String() == mirror.AliasDomain
}

func (d *Dialer) resolve(ctx context.Context, host netaddr.Host) ([]netip.Addr, error) {
	if addr, literal := host.Addr(); literal {
		return []netip.Addr{addr}, nil
	}
	if addr, named := d.outside.Hosts[host]; named {
		return []netip.Addr{addr.Unmap()}, nil
	}
	if isLoopbackName(host) {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	addrs, err := d.Lookup(ctx, host.String())
	for i, addr := range addrs {
		addrs[i] = addr.Unmap()
	}
	return addrs, err
}

// Vet decides on one address of a target. This host's own addresses count as
// private, since its services listen there.
func (d *Dialer) Vet(target Target, addr netip.Addr) *policy.Denial {
	class := netaddr.Classify(addr)
	if inside, _ := netaddr.Embedded(addr); inside.IsLoopback() || d.isLocal(addr) || d.isLocal(inside) {
		if slices.Contains(d.OwnPorts(), target.Port) {
			return &policy.Denial{Target: target.String(), Rule: "Caisson itself", Reason: "it is Caisson's own API, which no policy can open"}
		}
		class = max(class, netaddr.Private)
	}
	return target.Check(addr, class)
}

func (d *Dialer) isLocal(addr netip.Addr) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.localAsOf) > time.Second {
		if found, err := net.InterfaceAddrs(); err == nil {
			d.local, d.localAsOf = d.local[:0], time.Now()
			for _, one := range found {
				if prefix, err := netip.ParsePrefix(one.String()); err == nil {
					d.local = append(d.local, prefix.Addr())
				}
			}
		}
	}
	return slices.Contains(d.local, addr)
}

// dialFor returns the DialContext of a transport whose connections target decides on.
func (d *Dialer) dialFor(target func(netaddr.Endpoint) Target) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		to, err := netaddr.ParseEndpoint(address, 0)
		if err != nil {
			return nil, err
		}
		return d.Dial(ctx, target(to))
	}
}

func byOperator(to netaddr.Endpoint) Target { return Target{Endpoint: to, Check: byClass(to, true)} }

// publicOnly is a target that the operator did not choose. Its refusal names the rule and the remedy.
func publicOnly(to netaddr.Endpoint, rule, remedy string) Target {
	return Target{Endpoint: to, Untrusted: true, Check: func(addr netip.Addr, class netaddr.Class) *policy.Denial {
		if class == netaddr.Private {
			return &policy.Denial{Target: to.String(), Rule: rule, Reason: "it has a private or loopback address; " + remedy}
		}
		return byClass(to, false)(addr, class)
	}}
}

func byClass(to netaddr.Endpoint, private bool) Check {
	return func(addr netip.Addr, class netaddr.Class) *policy.Denial {
		return new(policy.Network).Address(&policy.Rule{Private: private}, to, addr, class)
	}
}

// OperatorClient returns a client for the URLs that the operator configured. It
// follows no redirect, which would take a credential along.
func (d *Dialer) OperatorClient() *http.Client {
	return &http.Client{
		Timeout:       2 * Timeout,
		Transport:     &http.Transport{DialContext: d.dialFor(byOperator), TLSClientConfig: d.TLSConfig(""), DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Explain says why a connection failed, with nothing of the host's network in it.
func Explain(err error) string {
	if refused, ok := errors.AsType[proxyError](err); ok {
		return string(refused)
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "its name could not be resolved"
	}
	if invalid, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		if _, unknown := errors.AsType[x509.UnknownAuthorityError](invalid.Err); unknown {
			return "its certificate is from an authority that the host does not trust (see network.ca_file in the policy)"
		}
		return "its certificate is not valid for it, or has expired"
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return "it does not speak TLS"
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return "it did not answer in time"
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return fmt.Sprint(errno)
	}
	return "the connection broke"
}
