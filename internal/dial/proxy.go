package dial

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// proxyError is a failure of a proxy, in words that a guest may read.
type proxyError string

func (e proxyError) Error() string { return string(e) }

func proxyFunc(outside policy.Outside) func(*url.URL) (*url.URL, error) {
	config := httpproxy.FromEnvironment()
	all := cmp.Or(os.Getenv("ALL_PROXY"), os.Getenv("all_proxy"))
	config.HTTPProxy, config.HTTPSProxy = cmp.Or(outside.Proxy, config.HTTPProxy, all), cmp.Or(outside.Proxy, config.HTTPSProxy, all)
	if config.NoProxy = cmp.Or(outside.NoProxy, config.NoProxy); outside.Proxy == "none" {
		config.NoProxy = "*"
	}
	return config.ProxyFunc()
}

func (d *Dialer) proxyFor(to netaddr.Endpoint) (*url.URL, error) {
	if isLoopbackName(to.Host) {
		return nil, nil
	}
	at := &url.URL{Scheme: "https", Host: to.String()}
	if to.Port == 80 {
		at.Scheme = "http"
	}
	return d.proxy(at)
}

// resolvesFor reports whether the proxy is given the name, and not a checked
// address. Proxies filter by name, but a name can change its answer in between.
func (d *Dialer) resolvesFor(proxy *url.URL, target Target) bool {
	return proxy != nil && proxy.Scheme != "socks5" && target.Host.IsName() && (!target.Untrusted || d.outside.ProxyResolves)
}

// ForwardProxy returns the HTTP proxy that takes a target's cleartext requests
// as they are, if there is one. Most refuse to tunnel to port 80.
func (d *Dialer) ForwardProxy(target Target) *url.URL {
	if proxy, _ := d.proxyFor(target.Endpoint); d.resolvesFor(proxy, target) && (proxy.Scheme == "http" || proxy.Scheme == "https") {
		return proxy
	}
	return nil
}

// through connects to an address by way of the operator's proxy.
func (d *Dialer) through(ctx context.Context, proxy *url.URL, address string) (net.Conn, error) {
	port := cmp.Or(proxy.Port(), map[string]string{"http": "80", "https": "443"}[proxy.Scheme], "1080")
	conn, err := d.Connect(ctx, net.JoinHostPort(proxy.Hostname(), port))
	if err != nil {
		return nil, proxyError("the host's proxy could not be reached: " + Explain(err))
	}
	if proxy.Scheme == "https" {
		conn = tls.Client(conn, d.TLSConfig(proxy.Hostname()))
	}
	password, _ := proxy.User.Password()
	if proxy.Scheme == "http" || proxy.Scheme == "https" {
		return negotiate(ctx, conn, func() error { return httpConnect(conn, address, proxy.User.Username(), password) })
	}
	return negotiate(ctx, conn, func() error { return socksConnect(conn, address, proxy.User.Username(), password) })
}

// ThroughCaller connects to a target by way of a caller's own SOCKS5 proxy, which
// is itself dialled as a public host.
func (d *Dialer) ThroughCaller(ctx context.Context, via *policy.CallerProxy, target Target) (net.Conn, error) {
	at, err := netaddr.ParseEndpoint(via.Address, 0)
	if err != nil {
		return nil, err
	}
	config := d.TLSConfig(cmp.Or(via.TLS.ServerName, at.Host.String()))
	if via.TLS.CACert != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(via.TLS.CACert))
	}
	return d.eachAddress(ctx, target, func(address string) (net.Conn, error) {
		conn, err := d.Dial(ctx, Target{at, byClass(at, false), true})
		if err != nil {
			return nil, proxyError("the sandbox's egressProxy is not public, or could not be reached")
		}
		if via.TLS.Enabled {
			conn = tls.Client(conn, config)
		}
		return negotiate(ctx, conn, func() error { return socksConnect(conn, address, via.Username, via.Password) })
	})
}

func negotiate(ctx context.Context, conn net.Conn, handshake func() error) (net.Conn, error) {
	_ = conn.SetDeadline(time.Now().Add(Timeout))
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	if err := handshake(); !stop() || err != nil {
		conn.Close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	return conn, conn.SetDeadline(time.Time{})
}

func httpConnect(conn net.Conn, address, user, password string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if user != "" {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return proxyError("the proxy failed: " + Explain(err))
	}
	// What follows the header is the server's, so none of it may be buffered here.
	response, err := http.ReadResponse(bufio.NewReader(byteAtATime{io.LimitReader(conn, 64<<10)}), request) //nolint:bodyclose // it is the tunnel
	if err != nil {
		return proxyError("the proxy failed: " + Explain(err))
	}
	if response.StatusCode/100 != 2 {
		return proxyError(fmt.Sprint("the proxy refused it with status ", response.StatusCode))
	}
	return nil
}

type byteAtATime struct{ io.Reader }

func (r byteAtATime) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 1)]) }

// established hands the SOCKS client a connection that is already open.
type established struct{ conn net.Conn }

func (e established) Dial(string, string) (net.Conn, error) { return e.conn, nil }

func socksConnect(conn net.Conn, address, user, password string) error {
	var login *proxy.Auth
	if user != "" {
		login = &proxy.Auth{User: user, Password: password}
	}
	client, err := proxy.SOCKS5("tcp", "proxy:1080", login, established{conn})
	if err == nil {
		_, err = client.Dial("tcp", address)
	}
	if err != nil {
		return proxyError("the SOCKS5 proxy refused the login or the connection")
	}
	return nil
}
