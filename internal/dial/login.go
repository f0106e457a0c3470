package dial

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Login returns a transport for an OAuth login. A server chooses where that
// leads, so only the hosts of the named URLs may have private addresses.
func (d *Dialer) Login(named ...string) *http.Transport {
	var trusted []netaddr.Host
	for _, text := range named {
		if at, err := url.Parse(text); err == nil {
			if host, err := netaddr.ParseHost(at.Hostname()); err == nil {
				trusted = append(trusted, host)
			}
		}
	}
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			to, err := netaddr.ParseEndpoint(address, 0)
			if err != nil {
				return nil, err
			}
			isNamed := slices.Contains(trusted, to.Host)
			return d.Dial(ctx, Target{Endpoint: to, Untrusted: !isNamed, Check: func(addr netip.Addr, class netaddr.Class) *policy.Denial {
				if class == netaddr.Private && !isNamed {
					return &policy.Denial{Target: to.String(), Rule: "login", Reason: "it has a private or loopback address; if it is your identity provider, name it with --issuer"}
				}
				return byClass(to, isNamed)(addr, class)
			}})
		},
		TLSClientConfig: d.TLSConfig(""), TLSHandshakeTimeout: Timeout, ResponseHeaderTimeout: time.Minute,
		MaxResponseHeaderBytes: 64 << 10, DisableKeepAlives: true, // a server may close one while the person is away, just as it is used again
	}
}
