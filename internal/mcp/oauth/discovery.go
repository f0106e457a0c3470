// Package oauth is OAuth 2.1 as MCP asks for it: a [Verifier] for the tokens of
// those who call Caisson, and a [Client] for the servers that Caisson calls.
// The two share no token.
package oauth

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

// ResourceMetadataPath is where a server says who issues its tokens (RFC 9728).
const ResourceMetadataPath = "/.well-known/oauth-protected-resource"

const (
	maxDocument    = 1 << 20
	requestTimeout = 30 * time.Second
)

var errNoDocument = errors.New("there is no such document")

// ParseURL takes an http or https URL, and puts its host in lower case.
func ParseURL(text string) (*url.URL, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "https" && parsed.Scheme != "http" || parsed.User != nil || parsed.Fragment != "" {
		return nil, fmt.Errorf("%.200q is not a URL like https://example.com/path", text)
	}
	parsed.Host = strings.ToLower(parsed.Host)
	return parsed, nil
}

func sameOrigin(a, b *url.URL) bool {
	usual := map[string]string{"http": "80", "https": "443"}[a.Scheme]
	return a.Scheme == b.Scheme && strings.EqualFold(a.Hostname(), b.Hostname()) && cmp.Or(a.Port(), usual) == cmp.Or(b.Port(), usual)
}

// careful is the transport for all but MCP itself. The URLs come from others'
// documents, so each must be https, and only a local party may name a local one.
type careful struct {
	next  http.RoundTripper
	local bool
}

func (c careful) check(at *url.URL) error {
	switch loopback := netaddr.IsLoopback(at.Hostname()); {
	case loopback && !c.local:
		return fmt.Errorf("a remote server names %.200q, which is on this machine", at.Redacted())
	case at.Scheme != "https" && (!loopback || at.Scheme != "http"):
		return fmt.Errorf("OAuth needs https, except on loopback, and %.200q is neither", at.Redacted())
	}
	return nil
}

func (c careful) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := c.check(r.URL); err != nil {
		return nil, err
	}
	return c.next.RoundTrip(r)
}

func (c careful) client() *http.Client {
	return &http.Client{Transport: c, Timeout: requestTimeout, CheckRedirect: func(_ *http.Request, via []*http.Request) error {
		if via[0].Method != http.MethodGet || len(via) > 5 { // a POST has credentials in it
			return http.ErrUseLastResponse
		}
		return nil
	}}
}

func getJSON(ctx context.Context, web *http.Client, at string, document any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, at, nil)
	if err != nil {
		return err
	}
	return doJSON(web, request, document)
}

func doJSON(web *http.Client, request *http.Request, document any) error {
	request.Header.Set("Accept", "application/json")
	response, err := web.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case status >= 400 && status < 500:
		return fmt.Errorf("%.200s answered %d: %w", request.URL, status, errNoDocument)
	case status != http.StatusOK:
		return fmt.Errorf("%.200s answered %d", request.URL, status)
	case json.NewDecoder(io.LimitReader(response.Body, maxDocument)).Decode(document) != nil:
		// As from a site that has the same page at every path.
		return fmt.Errorf("%.200s is not the JSON expected, of at most 1MiB: %w", request.URL, errNoDocument)
	}
	return nil
}

// firstDocument tries each place in turn.
func firstDocument[T any](ctx context.Context, web *http.Client, places []string) (document *T, err error) {
	for _, at := range places {
		document = new(T)
		if err = getJSON(ctx, web, at, document); !errors.Is(err, errNoDocument) {
			break
		}
	}
	return document, err
}

// discoverIssuer reads an authorization server's metadata (RFC 8414, or OpenID Connect's).
// With anyPath, it may be that of any issuer on the same origin.
func discoverIssuer(ctx context.Context, web *http.Client, issuer string, anyPath bool) (*oauthex.AuthServerMeta, error) {
	at, err := ParseURL(issuer)
	if err != nil {
		return nil, fmt.Errorf("the issuer: %w", err)
	}
	origin, path := at.Scheme+"://"+at.Host, strings.TrimSuffix(at.EscapedPath(), "/")
	places := []string{origin + "/.well-known/oauth-authorization-server" + path, origin + "/.well-known/openid-configuration" + path}
	if path != "" {
		places = append(places, origin+path+"/.well-known/openid-configuration")
	}
	found, err := firstDocument[oauthex.AuthServerMeta](ctx, web, places)
	if err != nil {
		return nil, fmt.Errorf("reading the metadata of the issuer %.200s: %w", issuer, err)
	}
	if !sameIssuer(found.Issuer, issuer) && (!anyPath || !strings.HasPrefix(found.Issuer, origin+"/")) {
		return nil, fmt.Errorf("the metadata of the issuer %.200s is that of another, %.200q", issuer, found.Issuer)
	}
	return found, nil
}

// sameIssuer overlooks a final slash, since both spellings have their metadata in one place.
func sameIssuer(a, b string) bool { return strings.TrimSuffix(a, "/") == strings.TrimSuffix(b, "/") }

// discoverResource reads a server's metadata from where its challenge says, or else from the usual places.
func discoverResource(ctx context.Context, web *http.Client, server *url.URL, named string) (*oauthex.ProtectedResourceMetadata, error) {
	root := server.Scheme + "://" + server.Host + ResourceMetadataPath
	places := []string{root + strings.TrimSuffix(server.EscapedPath(), "/"), root}
	if named != "" {
		places = []string{named}
	}
	found, err := firstDocument[oauthex.ProtectedResourceMetadata](ctx, web, places)
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading the server's OAuth metadata: %w", err)
	case !covers(found.Resource, server):
		// Else it could have us fetch a token that is good for some other server.
		return nil, fmt.Errorf("the server's OAuth metadata is that of another, %.200q", found.Resource)
	case len(found.AuthorizationServers) == 0:
		return nil, errors.New("the server's OAuth metadata names no issuer")
	}
	return found, nil
}

// covers reports whether a resource is the server, or a folder above it.
func covers(resource string, server *url.URL) bool {
	at, err := ParseURL(resource)
	return err == nil && sameOrigin(at, server) && strings.HasPrefix(server.EscapedPath()+"/", strings.TrimSuffix(at.EscapedPath(), "/")+"/")
}
