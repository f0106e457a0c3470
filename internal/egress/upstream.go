package egress

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// upstreamKind keeps apart the connections that one rule may use and another may not.
type upstreamKind struct {
	private, byCaller, cleartextHTTP2 bool
	forwardProxy                      string
}

func (w *web) dropUpstreams() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, transport := range w.upstreams {
		transport.CloseIdleConnections()
	}
	clear(w.upstreams)
}

// dialContext is a request's context for the way out. It hides the guest
// side's values, through which an interim response would pass unmasked.
type dialContext struct {
	context.Context
	dial func() (net.Conn, error)
}

type dialKey struct{}

func (c dialContext) Value(key any) any {
	if key == (dialKey{}) {
		return c.dial
	}
	return nil
}

// send makes the one request, over a connection to the flow's own host.
func (f *flow) send(request *http.Request, rule *policy.Rule) (*http.Response, error) {
	dialer := f.gateway.world.Dialer
	kind := upstreamKind{private: rule.Private, byCaller: rule.ByCaller}
	// The transport would let a dial outlive its request, and so the cap on requests.
	ctx := dialContext{request.Context(), func() (net.Conn, error) { return f.dialShared(request.Context(), rule) }}
	var proxy *url.URL
	if request.URL.Scheme == "http" {
		kind.cleartextHTTP2 = request.ProtoMajor == 2
		if viaCaller := rule.ByCaller && f.gateway.network.Load().Proxy != nil; !viaCaller && !kind.cleartextHTTP2 {
			proxy = dialer.ForwardProxy(f.target(rule))
		}
	}
	if proxy != nil {
		if err := dialer.Precheck(ctx, f.target(rule)); err != nil {
			return nil, err
		}
		kind.forwardProxy = proxy.String()
	}
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { f.adopt(got.Conn, rule) }})
	return f.gateway.openWeb().upstream(kind, dialer, proxy).RoundTrip(request.WithContext(traced))
}

// sharedConn is a connection to a server that may outlive the flow that dialled it.
type sharedConn struct {
	net.Conn
	// addrs are those that it may lead to, which a proxy hides.
	addrs []netip.Addr
}

func (c *sharedConn) CloseWrite() error { return closeWrite(c.Conn) }

func (f *flow) dialShared(ctx context.Context, rule *policy.Rule) (net.Conn, error) {
	conn, err := f.dial(ctx, rule)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return &sharedConn{conn, slices.Collect(maps.Keys(f.dialled))}, nil
}

// adopt counts a connection's addresses as the flow's own, so that a change of
// the rules ends the flow whichever one dialled them.
func (f *flow) adopt(conn net.Conn, rule *policy.Rule) {
	if opened, ok := conn.(*tls.Conn); ok {
		conn = opened.NetConn()
	}
	if shared, ok := conn.(*sharedConn); ok {
		for _, addr := range shared.addrs {
			if f.target(rule).Check(addr, netaddr.Public) != nil { // its class has passed
				f.cancel()
			}
		}
	}
}

func (w *web) upstream(kind upstreamKind, dialer *dial.Dialer, proxy *url.URL) *http.Transport {
	w.mu.Lock()
	defer w.mu.Unlock()
	if transport := w.upstreams[kind]; transport != nil {
		return transport
	}
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			if proxy != nil {
				return dialer.Connect(ctx, address)
			}
			return ctx.Value(dialKey{}).(func() (net.Conn, error))()
		},
		Proxy: http.ProxyURL(proxy), Protocols: new(http.Protocols),
		TLSClientConfig: dialer.TLSConfig(""), TLSHandshakeTimeout: dial.Timeout,
		DisableCompression: true, MaxResponseHeaderBytes: 1 << 20,
		MaxConnsPerHost: w.most, MaxIdleConns: 32, MaxIdleConnsPerHost: 16, IdleConnTimeout: 30 * time.Second,
	}
	transport.Protocols.SetHTTP1(!kind.cleartextHTTP2)
	transport.Protocols.SetHTTP2(true)
	transport.Protocols.SetUnencryptedHTTP2(kind.cleartextHTTP2)
	w.upstreams[kind] = transport
	return transport
}
