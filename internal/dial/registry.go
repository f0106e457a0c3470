package dial

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// stallTimeout ends a download from which nothing comes.
const stallTimeout = 2 * time.Minute

// RegistryTransport carries an image's pull. A registry chooses where its redirects and its token
// realm lead, so each connection is checked, and trusted says which may be to private addresses.
type RegistryTransport struct{ inner *http.Transport }

// Registry returns a transport for one pull. Its errors are faults.
func (d *Dialer) Registry(trusted func(netaddr.Endpoint) bool) RegistryTransport {
	dial := d.dialFor(func(to netaddr.Endpoint) Target {
		if trusted(to) {
			return byOperator(to)
		}
		return publicOnly(to, "images.private", "add it to that list in the policy")
	})
	return RegistryTransport{&http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return stallingConn{conn}, nil
		},
		TLSClientConfig: d.TLSConfig(""), TLSHandshakeTimeout: Timeout, MaxResponseHeaderBytes: 64 << 10,
		MaxIdleConnsPerHost: 4, IdleConnTimeout: Timeout, DisableCompression: true,
	}}
}

// RoundTrip implements http.RoundTripper.
func (t RegistryTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	host, _ := netaddr.ParseHost(r.URL.Hostname())
	if addr, _ := host.Addr(); r.URL.Scheme != "https" && !addr.IsLoopback() && !isLoopbackName(host) {
		return nil, fault.New(fault.Invalid, "%.200s would be reached without TLS, which only a registry on loopback may be", r.URL.Host)
	}
	response, err := t.inner.RoundTrip(r)
	if denial, ok := errors.AsType[*policy.Denial](err); ok {
		return nil, fault.New(fault.Forbidden, "%v", denial)
	}
	if err != nil && r.Context().Err() == nil {
		return nil, fault.New(fault.Unavailable, "%.200s could not be reached: %s", r.URL.Host, Explain(err))
	}
	return response, err
}

// CloseIdleConnections ends the pull's connections.
func (t RegistryTransport) CloseIdleConnections() { t.inner.CloseIdleConnections() }

type stallingConn struct{ net.Conn }

func (c stallingConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(stallTimeout))
	return c.Conn.Read(p)
}
