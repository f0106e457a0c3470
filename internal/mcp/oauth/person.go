package oauth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"
)

const personTimeout = 10 * time.Minute

// askPerson runs the authorization code flow, with PKCE and a redirect to loopback.
func (c *Client) askPerson(ctx context.Context, next login, issuer *oauthex.AuthServerMeta) (login, error) {
	page, err := ParseURL(issuer.AuthorizationEndpoint)
	if err == nil {
		err = c.careful.check(page)
	}
	if err != nil {
		return login{}, fmt.Errorf("the issuer's login page: %w", err)
	}
	if !slices.Contains(issuer.CodeChallengeMethodsSupported, "S256") {
		return login{}, fmt.Errorf("the issuer %.200s does not say that it supports PKCE with S256, which MCP requires", issuer.Issuer)
	}
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", c.config.CallbackPort))
	if err != nil {
		return login{}, err
	}
	defer listener.Close()
	callback := "http://" + listener.Addr().String() + "/callback"
	if next.ClientID == "" {
		if next.identity, err = c.introduce(ctx, issuer, callback); err != nil {
			return login{}, err
		}
	}

	state, verifier, scopes := rand.Text(), oauth2.GenerateVerifier(), next.Scopes
	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(verifier), oauth2.SetAuthURLParam("resource", next.Resource)}
	// By itself it would take the place of the issuer's default scopes.
	if len(scopes) > 0 && slices.Contains(issuer.ScopesSupported, "offline_access") {
		// OpenID Connect ignores the scope without the prompt.
		scopes, options = union(scopes, []string{"offline_access"}), append(options, oauth2.SetAuthURLParam("prompt", "consent"))
	}
	flow := oauth2.Config{ClientID: next.ClientID, RedirectURL: callback, Scopes: scopes, Endpoint: oauth2.Endpoint{AuthURL: page.String()}}
	reply, err := awaitCallback(ctx, listener, state, func() { c.config.Browse(flow.AuthCodeURL(state, options...)) })
	switch {
	case err != nil:
		return login{}, err
	// Before its error is shown or its code is sent (RFC 9207).
	case (reply.Has("iss") || issuer.AuthorizationResponseIssParameterSupported) && reply.Get("iss") != issuer.Issuer:
		return login{}, fmt.Errorf("the login's answer does not say that it is from %.200s", issuer.Issuer)
	case reply.Get("code") == "":
		return login{}, &refusal{reply.Get("error"), reply.Get("error_description")}
	}
	return c.requestToken(ctx, next, url.Values{
		"grant_type": {"authorization_code"}, "code": {reply.Get("code")}, "redirect_uri": {callback}, "code_verifier": {verifier},
	})
}

// introduce gets an identity at an issuer that does not know Caisson.
func (c *Client) introduce(ctx context.Context, issuer *oauthex.AuthServerMeta, callback string) (identity, error) {
	if c.config.MetadataURL != "" && issuer.ClientIDMetadataDocumentSupported {
		return identity{ClientID: c.config.MetadataURL, Method: byNothing}, nil
	}
	const advice = "register a client there, and pass --client-id"
	if issuer.RegistrationEndpoint == "" {
		return identity{}, fmt.Errorf("the issuer %.200s does not register clients by itself: %s", issuer.Issuer, advice)
	}
	methods := []string{byNothing, byHeader, byForm}
	method := methods[max(0, slices.IndexFunc(methods, func(m string) bool { return slices.Contains(issuer.TokenEndpointAuthMethodsSupported, m) }))]
	given, err := oauthex.RegisterClient(ctx, issuer.RegistrationEndpoint, &oauthex.ClientRegistrationMetadata{
		ClientName: "Caisson", ApplicationType: "native", RedirectURIs: []string{callback}, TokenEndpointAuthMethod: method,
		GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"},
	}, c.careful.client())
	if err != nil {
		return identity{}, fmt.Errorf("registering at %.200s: %.300s; if the server takes OAuth, %s", issuer.Issuer, strings.TrimSpace(err.Error()), advice)
	}
	if method = cmp.Or(given.TokenEndpointAuthMethod, method); given.ClientSecret == "" {
		method = byNothing
	}
	return identity{ClientID: given.ClientID, ClientSecret: given.ClientSecret, Method: method}, nil
}

// awaitCallback returns the query of the first request that knows the state.
func awaitCallback(ctx context.Context, listener net.Listener, state string, browse func()) (url.Values, error) {
	replies := make(chan url.Values, 1)
	server := &http.Server{ReadHeaderTimeout: requestTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.URL.Query().Get("state")), []byte(state)) != 1 {
			http.Error(w, "This is not the login that Caisson is waiting for.", http.StatusBadRequest)
			return
		}
		fmt.Fprintln(w, "Caisson has the answer. Close this page, and see the terminal for the result.")
		select {
		case replies <- r.URL.Query():
		default:
		}
	})}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	defer func() {
		brief, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = server.Shutdown(brief) // so that the page arrives
		server.Close()
	}()
	browse()
	select {
	case reply := <-replies:
		return reply, nil
	case <-time.After(personTimeout):
		return nil, errors.New("nobody logged in within 10 minutes")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
