package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
)

// stored returns the stored login if it suits the configuration. With no store, the one in memory stands in.
func (c *Client) stored(inMemory login) (login, error) {
	if c.config.Store == nil {
		return inMemory, nil
	}
	found, err := c.config.Store.load(c.name)
	if c.config.ClientID != "" && c.config.ClientID != found.ClientID || c.config.Issuer != "" && !sameIssuer(c.config.Issuer, found.Issuer) {
		return login{}, err
	}
	return found, err
}

// replace gets a new token in the quietest way that is open, and stores it.
func (c *Client) replace(ctx context.Context, stale login, asked *challenge) (renewed login, err error) {
	store := c.config.Store
	if store != nil {
		unlock, err := store.lock(ctx, c.name)
		if err != nil {
			return login{}, err
		}
		defer unlock()
	}
	last, unreadable := c.stored(stale)
	switch {
	case c.config.Anew && stale.AccessToken == "":
		last = login{Issuer: last.Issuer, identity: identity{ClientID: last.ClientID}}
	case unreadable != nil && !c.config.ClientCredentials:
		return login{}, unreadable
	case last.AccessToken != "" && last.AccessToken != stale.AccessToken && !last.isDue():
		return last, nil // another process has seen to it
	}
	if asked == nil {
		renewed, err = c.extend(ctx, last)
	} else {
		renewed, err = c.answer(ctx, last, asked)
	}
	if err == nil && store != nil {
		err = store.save(c.name, renewed)
	}
	return renewed, err
}

// extend gets a token like the last, with no person.
func (c *Client) extend(ctx context.Context, last login) (login, error) {
	switch {
	case last.Machine:
		form := url.Values{"grant_type": {"client_credentials"}}
		if len(last.Scopes) > 0 {
			form.Set("scope", strings.Join(last.Scopes, " "))
		}
		return c.requestToken(ctx, last, form)
	case last.RefreshToken == "":
		return login{}, ErrLoginNeeded
	}
	renewed, err := c.requestToken(ctx, last, url.Values{"grant_type": {"refresh_token"}, "refresh_token": {last.RefreshToken}})
	if _, refused := errors.AsType[*refusal](err); refused {
		err = fmt.Errorf("%w, since %w", ErrLoginNeeded, err)
	}
	return renewed, err
}

// answer meets a server's challenge.
func (c *Client) answer(ctx context.Context, last login, asked *challenge) (login, error) {
	machine := c.config.ClientCredentials || last.Machine
	if !machine && c.config.Browse == nil && (last.RefreshToken == "" || asked.stepUp) {
		return login{}, ErrLoginNeeded
	}
	resource, issuer, err := c.discover(ctx, asked)
	if err != nil {
		return login{}, err
	}
	if last.Issuer != "" && last.Issuer != issuer.Issuer {
		if last.Machine || c.config.ClientID != "" {
			return login{}, fmt.Errorf("the client %q belongs to the issuer %s, and the server now names %.200s; if that is right, log out and in again",
				last.ClientID, last.Issuer, issuer.Issuer)
		}
		last = login{}
	}
	if last.RefreshToken != "" && !asked.stepUp && !machine {
		if renewed, err := c.extend(ctx, last); c.config.Browse == nil || !errors.Is(err, ErrLoginNeeded) {
			return renewed, err
		}
	}

	next := login{Resource: resource.Resource, Issuer: issuer.Issuer, TokenURL: issuer.TokenEndpoint, Machine: machine, Scopes: asked.scopes}
	if len(c.config.Scopes) > 0 && !asked.stepUp {
		next.Scopes = c.config.Scopes
	} else if len(next.Scopes) == 0 {
		next.Scopes = resource.ScopesSupported
	}
	next.Scopes = union(last.Scopes, next.Scopes)
	switch {
	case c.config.ClientID != "":
		if next.identity, err = c.registered(issuer); err != nil {
			return login{}, err
		}
	case machine:
		next.identity = last.identity
	}
	switch {
	case machine:
		return c.extend(ctx, next)
	case c.config.Browse == nil:
		return login{}, ErrLoginNeeded
	}
	return c.askPerson(ctx, next, issuer)
}

func (c *Client) discover(ctx context.Context, asked *challenge) (*oauthex.ProtectedResourceMetadata, *oauthex.AuthServerMeta, error) {
	if err := c.careful.check(c.server); err != nil {
		return nil, nil, err
	}
	web, origin := c.careful.client(), c.server.Scheme+"://"+c.server.Host
	resource, err := discoverResource(ctx, web, c.server, asked.metadataURL)
	// Under revision 2025-03-26 a server has no metadata, and is its own issuer.
	older := errors.Is(err, errNoDocument) && asked.metadataURL == ""
	if older {
		resource = &oauthex.ProtectedResourceMetadata{Resource: c.name, AuthorizationServers: []string{cmp.Or(c.config.Issuer, origin)}}
	} else if err != nil {
		return nil, nil, err
	}
	at := slices.IndexFunc(resource.AuthorizationServers, func(named string) bool { return c.config.Issuer == "" || sameIssuer(named, c.config.Issuer) })
	if at < 0 {
		return nil, nil, fmt.Errorf("the server names the issuer %.200s, not %s", resource.AuthorizationServers[0], c.config.Issuer)
	}
	guessed := older && c.config.Issuer == ""
	issuer, err := discoverIssuer(ctx, web, resource.AuthorizationServers[at], guessed)
	if guessed && errors.Is(err, errNoDocument) {
		return resource, &oauthex.AuthServerMeta{
			Issuer: origin, AuthorizationEndpoint: origin + "/authorize", TokenEndpoint: origin + "/token", RegistrationEndpoint: origin + "/register",
			CodeChallengeMethodsSupported: []string{"S256"},
		}, nil
	}
	return resource, issuer, err
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
