package egress

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"regexp"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	// firstBytesPatience is how long a client that may not speak HTTP has to speak first.
	firstBytesPatience = 300 * time.Millisecond
	idleTimeout        = 5 * time.Minute
	maxHeaderBytes     = 128 << 10
)

var (
	startsLikeHTTP = regexp.MustCompile(`^[A-Z]{3,16} (/|\* |http)`)
	// A guest must not be able to fill the server's log with its broken requests.
	silent = log.New(io.Discard, "", 0)
)

// web is a gateway's HTTP server for the guest, and its clients for the world.
type web struct {
	server *http.Server
	conns  chan net.Conn
	ctx    context.Context
	// most also bounds the handshakes that outlive their requests.
	most int

	mu        sync.Mutex
	upstreams map[upstreamKind]*http.Transport
}

type flowKey struct{}

func (f *flow) carryHTTP() error {
	if err := f.open(); err != nil {
		return err
	}
	patience := idleTimeout
	if f.route.MaybeOther {
		patience = firstBytesPatience
	}
	var conn net.Conn = f.guest
	switch first := f.guest.peek(patience); {
	case len(first) > 0 && first[0] == tlsHandshakeRecord:
		if f.route.MaybeOther && !f.offersHTTP() {
			return f.tunnel()
		}
		var err error
		if conn, err = f.serverTLS("h2", "http/1.1"); err != nil {
			return err
		}
	case f.route.MaybeOther && !startsLikeHTTP.Match(first):
		return f.tunnel()
	case len(first) == 0:
		return nil
	case first[0] < 'A' || first[0] > 'Z':
		return &policy.Denial{Target: f.to.String(), Rule: f.route.Rule.Name, Reason: "this connection must speak HTTP, unless its rule has protocol: tcp"}
	}
	select {
	case f.gateway.openWeb().conns <- conn:
	case <-f.ctx.Done():
	}
	select {
	case <-f.guest.closed:
	case <-f.ctx.Done():
	}
	return nil
}

func (g *Gateway) openWeb() *web {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.web != nil {
		return g.web
	}
	w := &web{conns: make(chan net.Conn), ctx: g.ctx, most: g.network.Load().Caps().Connections, upstreams: map[upstreamKind]*http.Transport{}}
	w.server = &http.Server{
		Handler: http.HandlerFunc(g.serveHTTP), Protocols: new(http.Protocols), ErrorLog: silent,
		IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes, DisableGeneralOptionsHandler: true,
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 100, MaxReceiveBufferPerConnection: socketBuffer, MaxReadFrameSize: 64 << 10},
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if opened, ok := conn.(*tls.Conn); ok {
				conn = opened.NetConn()
			}
			return context.WithValue(ctx, flowKey{}, conn.(*guestConn).flow)
		},
	}
	w.server.Protocols.SetHTTP1(true)
	w.server.Protocols.SetHTTP2(true)
	w.server.Protocols.SetUnencryptedHTTP2(true)
	g.work.Go(func() {
		_ = w.server.Serve(w) // until the gateway closes
		w.dropUpstreams()
	})
	g.web = w
	return w
}

// Accept implements net.Listener.
func (w *web) Accept() (net.Conn, error) {
	select {
	case conn := <-w.conns:
		return conn, nil
	case <-w.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Close implements net.Listener.
func (w *web) Close() error { return nil }

// Addr implements net.Listener.
func (w *web) Addr() net.Addr { return &net.TCPAddr{} }
