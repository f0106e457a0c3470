package ports

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	// maxGuestHeaders bounds all that a guest sends before a body.
	maxGuestHeaders  = 64 * policy.KiB
	handshakeTimeout = 30 * time.Second
)

// originHeaders change what a client holds true of a whole origin.
var originHeaders = []string{
	"Set-Cookie", "Clear-Site-Data", "Strict-Transport-Security", "Alt-Svc", "Service-Worker-Allowed",
	"Nel", "Report-To", "Reporting-Endpoints", "Cdn-Cache-Control", "Surrogate-Control",
}

// forward passes one request to a guest, on a connection of its own. None is
// kept for the next, so none keeps a sandbox awake or outlives a pause.
func (rt *Router) forward(w http.ResponseWriter, r *http.Request, to route) {
	if r.Method == http.MethodConnect {
		rt.writeError(w, r, to, fault.New(fault.Unsupported, "a sandbox's port takes no CONNECT request"))
		return
	}
	// A browser lets no script remove these, and sends one of them with every request from another origin.
	if !to.byHost && (r.Header.Get("Sec-Fetch-Site") != "" || r.Header.Get("Origin") != "") {
		rt.writeError(w, r, to, fault.New(fault.Forbidden, "a browser must reach this port at %d-%s.%s", to.port, to.sandbox, rt.domain))
		return
	}
	opened, err := rt.ports.Connect(r.Context(), control.PortRequest{
		Sandbox: to.sandbox, Port: to.port, Token: r.Header.Get(e2b.TrafficTokenHeader),
		Method: r.Method, Path: r.URL.Path, From: r.RemoteAddr,
	})
	if err != nil {
		rt.writeError(w, r, to, err)
		return
	}
	conn := &guestConn{PortConnection: opened}
	defer func() { opened.Done(conn.in.Load(), conn.out.Load()) }()
	r, done := httpio.While(w, r, opened.Until)
	defer done()
	r, left := httpio.While(w, r, opened.Stay)
	defer left()
	host := cmp.Or(opened.Options.Host(to.port), r.Host)

	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 is already
	proxy := httputil.ReverseProxy{
		Rewrite:   func(pr *httputil.ProxyRequest) { rewrite(pr, to, host) },
		Transport: oneRequest{r.Context(), conn, opened.Options.SpeaksTLS(to.port)},
		ModifyResponse: func(response *http.Response) error {
			confine(response.Header, to)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if _, known := fault.As(err); !known { // the cause would quote the guest
				err = fault.New(fault.Gone, "The sandbox's port gave no valid HTTP response with headers of up to %v; if it speaks TLS, name it in network.httpsPorts", maxGuestHeaders)
			}
			rt.writeError(w, r, to, err)
		},
		FlushInterval: -1, BufferPool: httpio.Buffers{}, ErrorLog: log.New(io.Discard, "", 0),
	}
	proxy.ServeHTTP(w, r)
}

func rewrite(pr *httputil.ProxyRequest, to route, host string) {
	out := pr.Out
	out.URL.Scheme, out.URL.Host, out.Host = "http", "guest", host
	out.URL.RawQuery = pr.In.URL.RawQuery // Caisson does not read it, so it need not be well formed
	pr.SetXForwarded()
	// A proxy in front has ended TLS. A client that lies here misleads only its own request.
	if pr.In.Header.Get("X-Forwarded-Proto") == "https" {
		out.Header.Set("X-Forwarded-Proto", "https")
	}
	for _, name := range []string{e2b.TrafficTokenHeader, e2b.SandboxHeader, e2b.PortHeader} {
		out.Header.Del(name)
	}
	if to.byHost {
		return
	}
	// These were meant for the origin that the request was sent to.
	for _, name := range []string{e2b.AccessTokenHeader, "Cookie"} {
		out.Header.Del(name)
	}
	httpio.DropKey(out.Header)
}

// confine keeps a guest's headers from acting beyond its own origin.
func confine(header http.Header, to route) {
	for name := range header {
		// A proxy in front takes the first three as orders, such as to serve another of its locations.
		if strings.HasPrefix(name, "X-Accel-") && name != "X-Accel-Buffering" || name == "X-Sendfile" || name == "X-Lighttpd-Send-File" ||
			!to.byHost && (slices.Contains(originHeaders, name) || strings.HasPrefix(name, "Access-Control-")) {
			delete(header, name)
		}
	}
	if !to.byHost {
		// No cache may give this to a browser, and no browser may run it as a page of this origin.
		header.Set("Cache-Control", "no-store")
		header.Add("Vary", e2b.SandboxHeader+", "+e2b.PortHeader)
		httpio.ForbidPage(header)
	}
}

func (rt *Router) writeError(w http.ResponseWriter, r *http.Request, to route, err error) {
	f := rt.door.Public(r, err)
	status := httpio.Status(w, f)
	httpio.WriteJSON(w, status, map[string]any{"code": status, "message": f.Message, "sandboxId": to.sandbox, "port": to.port})
}

// oneRequest sends a request over a connection that is already open.
type oneRequest struct {
	ctx    context.Context
	conn   net.Conn
	useTLS bool
}

func (o oneRequest) RoundTrip(r *http.Request) (*http.Response, error) {
	conn := o.conn
	if o.useTLS {
		// The other end is the guest whatever it shows, so there is nothing to verify.
		secure := tls.Client(conn, &tls.Config{ServerName: strings.Split(r.Host, ":")[0], InsecureSkipVerify: true})
		ctx, cancel := context.WithTimeout(o.ctx, handshakeTimeout)
		defer cancel()
		if secure.HandshakeContext(ctx) != nil {
			return nil, fault.New(fault.Gone, "The sandbox's port is in network.httpsPorts, but did not complete a TLS handshake")
		}
		conn = secure
	}
	transport := &http.Transport{
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: int64(maxGuestHeaders),
	}
	// The proxy's own context would pass on interim responses, without limit and unconfined.
	return transport.RoundTrip(r.WithContext(o.ctx))
}

// guestConn is a tunnel as net/http wants it. The request's context stands in for deadlines.
type guestConn struct {
	*control.PortConnection
	in, out atomic.Int64
}

func (c *guestConn) Read(p []byte) (int, error) {
	n, err := c.Tunnel.Read(p)
	c.out.Add(int64(n))
	return n, err
}

func (c *guestConn) Write(p []byte) (int, error) {
	n, err := c.Tunnel.Write(p)
	c.in.Add(int64(n))
	return n, err
}

func (*guestConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*guestConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*guestConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (*guestConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (*guestConn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
