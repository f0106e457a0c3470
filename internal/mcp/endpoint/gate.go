package endpoint

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/mcp/oauth"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

// recheck is how long a stream may outlast its key or token.
const recheck = 30 * time.Second

// gate lets in only requests for this server, from a page that may ask, with a good credential.
type gate struct {
	// resource is the URL that clients know, and tokens are made for.
	resource *url.URL
	origins  []string
	// verifier is nil without an issuer, and keys too without any authentication.
	verifier *oauth.Verifier
	keys     func(ctx context.Context, key string) (subject string, err error)
	scopes   []string
	issuer   string
	handler  Handler
	log      *slog.Logger
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	origin := r.Header.Get("Origin")
	switch path := strings.TrimSuffix(r.URL.Path, "/"); {
	case !g.isOwn(r.Host):
		refuse(w, http.StatusForbidden, fmt.Sprintf("this server is not %.100q; its operator can pass that name with --url", r.Host))
	case g.verifier != nil && (path == oauth.ResourceMetadataPath || path == oauth.ResourceMetadataPath+g.path()):
		auth.ProtectedResourceMetadataHandler(&oauthex.ProtectedResourceMetadata{
			Resource: g.resource.String(), AuthorizationServers: []string{g.issuer}, ScopesSupported: g.scopes,
			BearerMethodsSupported: []string{"header"}, ResourceName: "Caisson",
		}).ServeHTTP(w, r)
	case origin != "" && !g.allows(origin, r.Host):
		refuse(w, http.StatusForbidden, fmt.Sprintf("pages of %.100q may not call this server; its operator can allow them with --origin", origin))
	case path != g.path():
		refuse(w, http.StatusNotFound, "the MCP endpoint is "+g.resource.String())
	case origin != "" && shareWith(w, r, origin):
	default:
		g.admit(w, r)
	}
}

func (g *gate) path() string { return strings.TrimSuffix(g.resource.Path, "/") }

// isOwn keeps out a page whose name has been pointed at this address.
func (g *gate) isOwn(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	return strings.EqualFold(name, g.resource.Hostname()) || netaddr.IsLoopback(name)
}

func (g *gate) allows(origin, host string) bool {
	origin = strings.ToLower(origin)
	return slices.Contains(g.origins, origin) || origin == g.resource.Scheme+"://"+strings.ToLower(host)
}

// shareWith lets an allowed page read the answer, and reports whether it has been given.
func shareWith(w http.ResponseWriter, r *http.Request, origin string) bool {
	w.Header().Set("Access-Control-Allow-Origin", origin)
	w.Header().Set("Access-Control-Expose-Headers", sessionHeader+", WWW-Authenticate")
	w.Header().Set("Vary", "Origin")
	if r.Method != http.MethodOptions {
		return false
	}
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	w.WriteHeader(http.StatusNoContent)
	return true
}

// Bearer returns a request's bearer token, or "".
func Bearer(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

func (g *gate) admit(w http.ResponseWriter, r *http.Request) {
	token := Bearer(r)
	caller, err := g.identify(r.Context(), token)
	if err != nil {
		g.challenge(w, token != "", err)
		return
	}
	ctx, cut := context.WithCancel(r.Context())
	defer cut()
	if r.Method == http.MethodGet || r.Header.Get("Mcp-Method") == "subscriptions/listen" {
		go g.watch(ctx, token, cut)
	}
	// What the handler never sees, it cannot pass on.
	r = r.Clone(ctx)
	r.Header.Del("Authorization")
	r.Header.Del("Cookie")
	g.handler.Serve(w, r, caller)
}

// watch cuts a stream whose credential has expired or been revoked.
func (g *gate) watch(ctx context.Context, token string, cut func()) {
	for ticks := time.Tick(recheck); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			if _, err := g.identify(ctx, token); fault.Is(err, fault.Unauthenticated) {
				cut()
			}
		}
	}
}

func (g *gate) identify(ctx context.Context, token string) (Caller, error) {
	switch {
	case g.verifier != nil && token == "":
		return Caller{}, fault.New(fault.Unauthenticated, "an access token of %s is required, as Authorization: Bearer TOKEN", g.issuer)
	case g.verifier != nil:
		grant, err := g.verifier.Verify(ctx, token)
		if err == nil && slices.ContainsFunc(g.scopes, func(scope string) bool { return !slices.Contains(grant.Scopes, scope) }) {
			err = fault.New(fault.Forbidden, "the token needs the scopes %s", strings.Join(g.scopes, " "))
		}
		return Caller{Subject: "oauth:" + grant.Subject}, err
	case g.keys == nil:
		return Caller{Subject: "anonymous"}, nil
	case token == "":
		return Caller{}, fault.New(fault.Unauthenticated, "a Caisson agent key is required, as Authorization: Bearer KEY")
	}
	subject, err := g.keys(ctx, token)
	return Caller{Subject: "key:" + subject, Key: token}, err
}

func (g *gate) challenge(w http.ResponseWriter, presented bool, err error) {
	status, params := http.StatusUnauthorized, []string{`realm="caisson"`}
	switch {
	case fault.Is(err, fault.Forbidden):
		status, params = http.StatusForbidden, append(params, `error="insufficient_scope"`)
	case !fault.Is(err, fault.Unauthenticated):
		g.log.Error("checking a client's credential", "error", err)
		refuse(w, http.StatusServiceUnavailable, "the credential could not be checked; the server's log says why")
		return
	case presented:
		params = append(params, `error="invalid_token"`)
	}
	if g.verifier != nil {
		metadata := url.URL{Scheme: g.resource.Scheme, Host: g.resource.Host, Path: oauth.ResourceMetadataPath + g.path()}
		params = append(params, fmt.Sprintf("resource_metadata=%q", &metadata))
	}
	if len(g.scopes) > 0 {
		params = append(params, fmt.Sprintf("scope=%q", strings.Join(g.scopes, " ")))
	}
	if presented {
		g.log.Warn("refused a client", "reason", err)
	}
	w.Header().Set("WWW-Authenticate", "Bearer "+strings.Join(params, ", "))
	refuse(w, status, err.Error())
}
