package oauth

import (
	"cmp"
	"context"
	"crypto"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

// maxRenewals is how many new tokens one request may cost.
const maxRenewals = 2

// ErrLoginNeeded is a server that only a person can get a token for.
var ErrLoginNeeded = errors.New("a login is needed")

// Config describes one remote server, and who Caisson is there.
type Config struct {
	URL string
	// HTTP makes every request: to the server, for discovery, and to the issuer.
	HTTP *http.Client
	// Store may be nil, and the tokens are then kept in memory.
	Store *Store
	// Anew replaces the stored login, rather than using it.
	Anew bool

	// ClientID is one that was registered beforehand. It may have a secret or a key.
	ClientID, ClientSecret string
	ClientKey              crypto.Signer
	// MetadataURL is a client ID metadata document, for an issuer that takes one.
	MetadataURL string
	// Issuer, if set, is the only one that the server may name.
	Issuer string
	// Scopes replace those that the server first asks for.
	Scopes []string
	// ClientCredentials gets tokens for the client itself, with no person.
	ClientCredentials bool

	// Browse sends a person to a page. Without it, [ErrLoginNeeded] is returned instead.
	Browse func(page string)
	// CallbackPort is where on loopback that person comes back. The default is any.
	CallbackPort int
}

// Client adds a token to the requests for one server, and gets one when the server asks.
type Client struct {
	config Config
	server *url.URL
	// name is the server's URL, without a query that may hold a secret.
	name    string
	careful careful

	current  atomic.Pointer[login]
	renewing chan struct{} // full while one is replaced
}

// NewClient makes no request.
func NewClient(config Config) (*Client, error) {
	server, err := ParseURL(config.URL)
	if err != nil {
		return nil, err
	}
	proven := config.ClientSecret != "" || config.ClientKey != nil
	switch {
	case config.HTTP == nil:
		return nil, errors.New("an OAuth client needs an HTTP client")
	case proven && config.ClientID == "":
		return nil, errors.New("a client's secret or key needs its client ID")
	case config.ClientCredentials && !proven:
		return nil, errors.New("client credentials need a client ID, and its secret or key")
	}
	if at, err := ParseURL(config.MetadataURL); config.MetadataURL != "" && (err != nil || at.Scheme != "https" || len(at.Path) < 2) {
		return nil, fmt.Errorf("a client's metadata document is like https://example.com/client.json, not %q", config.MetadataURL)
	}
	return &Client{
		config: config, server: server, name: server.Scheme + "://" + server.Host + strings.TrimSuffix(server.EscapedPath(), "/"),
		careful: careful{cmp.Or(config.HTTP.Transport, http.DefaultTransport), netaddr.IsLoopback(server.Hostname())}, renewing: make(chan struct{}, 1),
	}, nil
}

// HTTPClient is the configured one, with tokens.
func (c *Client) HTTPClient() *http.Client {
	authorized := *c.config.HTTP
	authorized.Transport = c
	return &authorized
}

// HasToken reports whether the server has been given one.
func (c *Client) HasToken() bool {
	held := c.current.Load()
	return held != nil && held.AccessToken != ""
}

// Forget removes the stored login, and reports whether there was one.
func (c *Client) Forget(ctx context.Context) (bool, error) {
	unlock, err := c.config.Store.lock(ctx, c.name)
	if err != nil {
		return false, err
	}
	defer unlock()
	c.current.Store(nil)
	if err = os.Remove(c.config.Store.file(c.name)); errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// challenge is a server's reason for a refusal.
type challenge struct {
	metadataURL string
	scopes      []string
	// stepUp marks a good token that lacks scopes.
	stepUp bool
}

// challengeOf returns nil for an answer that no token would change.
func challengeOf(response *http.Response) *challenge {
	if response.StatusCode != http.StatusUnauthorized && response.StatusCode != http.StatusForbidden {
		return nil
	}
	var params map[string]string
	offered, _ := oauthex.ParseWWWAuthenticate(response.Header.Values("WWW-Authenticate")) // the usual places are left to try
	if at := slices.IndexFunc(offered, func(c oauthex.Challenge) bool { return c.Scheme == "bearer" }); at >= 0 {
		params = offered[at].Params
	}
	found := &challenge{params["resource_metadata"], strings.Fields(params["scope"]), params["error"] == "insufficient_scope"}
	if response.StatusCode == http.StatusForbidden && !found.stepUp {
		return nil
	}
	return found
}

// RoundTrip sends a token to the server's own origin only, so a redirect does not take it along.
func (c *Client) RoundTrip(request *http.Request) (*http.Response, error) {
	send := func(body io.ReadCloser, token string) (*http.Response, error) {
		sent := request.Clone(request.Context())
		sent.Body = body
		if sent.Header.Del("Authorization"); token != "" {
			sent.Header.Set("Authorization", "Bearer "+token)
		}
		return c.careful.next.RoundTrip(sent)
	}
	body := request.Body
	if !sameOrigin(request.URL, c.server) {
		return send(body, "")
	}
	held := c.held(request.Context())
	for renewals := 0; ; renewals++ {
		response, err := send(body, held.AccessToken)
		if err != nil {
			return nil, err
		}
		asked := challengeOf(response)
		if asked == nil || renewals == maxRenewals || body != nil && body != http.NoBody && request.GetBody == nil {
			return response, nil
		}
		response.Body.Close()
		refused := held
		if held, err = c.renew(request.Context(), refused, asked); errors.Is(err, ErrLoginNeeded) {
			return nil, fmt.Errorf("%w: run \"caisson mcp login %s%s\"", err, c.name, scopeFlag(refused, asked))
		} else if err != nil {
			return nil, fmt.Errorf("getting a token for %s: %w", c.name, err)
		}
		if request.GetBody != nil {
			if body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

// scopeFlag has only what is safe to paste into a shell.
func scopeFlag(held *login, asked *challenge) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:,"
	if scopes := strings.Join(union(held.Scopes, asked.scopes), ","); asked.stepUp && scopes != "" && len(scopes) < 500 && strings.Trim(scopes, plain) == "" {
		return " --scope=" + scopes
	}
	return ""
}

// held returns the login to try first. If it is no good, the server will say so, and renew why.
func (c *Client) held(ctx context.Context) *login {
	if c.current.Load() == nil {
		first := new(login)
		if !c.config.Anew {
			*first, _ = c.stored(login{})
		}
		c.current.CompareAndSwap(nil, first)
	}
	held := c.current.Load()
	if held.isDue() {
		if renewed, err := c.renew(ctx, held, nil); err == nil {
			return renewed
		}
	}
	return held
}

// renew replaces a login that the server refused, or with no challenge one that is about to expire.
func (c *Client) renew(ctx context.Context, stale *login, asked *challenge) (*login, error) {
	select {
	case c.renewing <- struct{}{}:
		defer func() { <-c.renewing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if held := c.current.Load(); held != stale {
		return held, nil
	}
	renewed, err := c.replace(ctx, *stale, asked)
	if err != nil {
		return nil, err
	}
	c.current.Store(&renewed)
	return &renewed, nil
}
