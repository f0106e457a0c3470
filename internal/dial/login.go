package dial

import (
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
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
		DialContext: d.dialFor(func(to netaddr.Endpoint) Target {
			if slices.Contains(trusted, to.Host) {
				return byOperator(to)
			}
			return publicOnly(to, "login", "if it is your identity provider, name it with --issuer")
		}),
		TLSClientConfig: d.TLSConfig(""), TLSHandshakeTimeout: Timeout, ResponseHeaderTimeout: time.Minute,
		MaxResponseHeaderBytes: 64 << 10, DisableKeepAlives: true, // a server may close one while the person is away, just as it is used again
	}
}
