package endpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/mcp/oauth"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/servetls"
)

// HTTPOptions describe a listener, and whom it lets in.
type HTTPOptions struct {
	Listen string
	// URL is where clients reach it. The default is /mcp at the address, if that is one address.
	URL               string
	CertFile, KeyFile string
	// InsecureHTTP allows listening beyond loopback without those.
	InsecureHTTP bool
	// Origins are the sites whose pages may call.
	Origins []string

	// OAuth, if it has an issuer, says which tokens are good. Its audience defaults to URL.
	OAuth  oauth.VerifierConfig
	Scopes []string
	// Keys says whose a key is. It is asked when there is no issuer.
	Keys func(ctx context.Context, key string) (subject string, err error)
	// NoAuth lets in anyone, on loopback only.
	NoAuth bool

	Log *slog.Logger
}

// Handler speaks MCP to callers that have been let in.
type Handler interface {
	Serve(w http.ResponseWriter, r *http.Request, caller Caller)
	Close()
}

// ServeHTTP serves until ctx ends, and closes the handler.
func ServeHTTP(ctx context.Context, options HTTPOptions, handler Handler) error {
	defer handler.Close()
	if options.CertFile == "" && !options.InsecureHTTP && !options.NoAuth { // which has a stricter rule
		if err := servetls.CheckPlain(options.Listen, "--listen", "--tls-cert and --tls-key"); err != nil {
			return err
		}
	}
	listener, err := net.Listen("tcp", options.Listen)
	if err != nil {
		return fmt.Errorf("%w; pass another --listen", err)
	}
	defer listener.Close()
	g, err := newGate(ctx, options, listener.Addr().(*net.TCPAddr))
	if err != nil {
		return err
	}
	var certificate *servetls.Certificate
	if options.CertFile != "" {
		if certificate, err = servetls.Load(options.CertFile, options.KeyFile, options.Log); err != nil {
			return fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
	}
	g.handler = handler
	server := &http.Server{
		Handler: g, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 15 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(options.Log.Handler(), slog.LevelWarn),
	}
	options.Log.Info("serving MCP", "url", g.resource.String())
	defer context.AfterFunc(ctx, func() { server.Close() })()
	defer server.Close()
	if err := certificate.Serve(server, listener, false); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func newGate(ctx context.Context, options HTTPOptions, at *net.TCPAddr) (_ *gate, err error) {
	g := &gate{scopes: options.Scopes, issuer: options.OAuth.Issuer, log: options.Log}
	if g.resource, err = options.resource(at); err != nil {
		return nil, err
	}
	for _, origin := range options.Origins {
		parsed, err := oauth.ParseURL(origin)
		if err != nil || strings.Trim(parsed.Path, "/") != "" {
			return nil, fmt.Errorf("--origin must be like https://app.example.com, not %q", origin)
		}
		g.origins = append(g.origins, parsed.Scheme+"://"+parsed.Host)
	}
	if !at.IP.IsLoopback() && options.CertFile == "" {
		options.Log.Warn("listening beyond loopback without TLS: credentials cross the network in the clear unless a proxy adds it")
	}
	switch {
	case g.issuer != "":
		options.OAuth.Audience = cmp.Or(options.OAuth.Audience, g.resource.String())
		g.verifier, err = oauth.NewVerifier(ctx, options.OAuth)
	case len(options.Scopes) > 0 || options.OAuth.Audience != "" || options.OAuth.ClientID != "":
		err = errors.New("--scope, --audience and --introspect-as need --issuer")
	case options.NoAuth && (!at.IP.IsLoopback() || !netaddr.IsLoopback(g.resource.Hostname())):
		err = errors.New("--no-auth is only for a loopback address, such as --listen 127.0.0.1:7767")
	case options.NoAuth:
		options.Log.Warn("--no-auth: any program or user on this machine can use this server")
	case options.Keys == nil:
		err = errors.New("nothing is there to authenticate clients")
	default:
		g.keys = options.Keys
	}
	return g, err
}

func (o HTTPOptions) resource(at *net.TCPAddr) (*url.URL, error) {
	if o.URL != "" {
		parsed, err := oauth.ParseURL(o.URL)
		if err != nil || parsed.RawQuery != "" {
			return nil, fmt.Errorf("--url must be like https://mcp.example.com/mcp, not %q", o.URL)
		}
		return parsed, nil
	}
	if at.IP.IsUnspecified() {
		return nil, fmt.Errorf("--listen %s has every address, so pass the one that clients use, as --url https://HOST/mcp", o.Listen)
	}
	host, _, _ := net.SplitHostPort(o.Listen) // it has been listened on
	resource := &url.URL{Scheme: "http", Host: net.JoinHostPort(strings.ToLower(host), fmt.Sprint(at.Port)), Path: "/mcp"}
	if o.CertFile != "" {
		resource.Scheme = "https"
	}
	return resource, nil
}
