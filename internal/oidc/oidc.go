// Package oidc signs a person in at an identity provider: the code flow, with PKCE, a state and a nonce.
//
// It keeps nothing for a sign-in that is under way. The browser holds the attempt, which is sealed,
// and the three values are derived from that.
package oidc

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	gooidc "github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
	"golang.org/x/time/rate"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/match"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	attemptLifetime = 10 * time.Minute
	// rediscoverAfter lets a provider move its endpoints.
	rediscoverAfter = time.Hour
	// Anyone can start a sign-in, and must not be able to flood the provider by it.
	callsPerSecond, callBurst = 5, 50
)

// Party is Caisson, as a provider's client. It is ready to use when zero.
type Party struct {
	// Key seals attempts, and may be set before the first. Parties that share one can finish each other's sign-ins.
	Key []byte

	once  sync.Once
	calls *rate.Limiter

	mu         sync.Mutex // guards the fields below
	issuer     string
	provider   *gooidc.Provider
	discovered time.Time
}

// Config is what each step needs. It may change between sign-ins.
type Config struct {
	policy.OIDC
	RedirectURL string
	Client      *http.Client
}

// Person is who the provider vouches for.
type Person struct {
	Subject string
	Claims  policy.Claims
}

func (p *Party) init() {
	p.once.Do(func() {
		if p.calls = rate.NewLimiter(callsPerSecond, callBurst); p.Key == nil {
			p.Key = []byte(rand.Text())
		}
	})
}

func (p *Party) derive(purpose, seed string) string {
	mac := hmac.New(sha256.New, p.Key)
	mac.Write([]byte(purpose + ":" + seed))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func (p *Party) mayCall() error {
	if !p.calls.Allow() {
		return fault.New(fault.Busy, "too many people are signing in at once: try again in a moment")
	}
	return nil
}

// failure gives a person the step that failed, and the server's log the cause.
func failure(kind fault.Kind, step string, cause error) error {
	return errors.Join(fault.New(kind, "%s; the server's log says why", step), cause)
}

func (p *Party) discover(ctx context.Context, config Config) (*gooidc.Provider, error) {
	p.mu.Lock()
	provider, fresh := p.provider, p.issuer == config.Issuer && time.Since(p.discovered) < rediscoverAfter
	p.mu.Unlock()
	if fresh {
		return provider, nil
	}
	if err := p.mayCall(); err != nil {
		return nil, err
	}
	provider, err := gooidc.NewProvider(gooidc.ClientContext(ctx, config.Client), config.Issuer)
	if err != nil {
		return nil, failure(fault.Unavailable, "the identity provider cannot be reached, or is not the issuer that the policy names", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.issuer, p.provider, p.discovered = config.Issuer, provider, time.Now()
	return provider, nil
}

func (config Config) oauth(provider *gooidc.Provider) *oauth2.Config {
	scopes := slices.DeleteFunc(slices.Clone(config.Scopes), func(scope string) bool { return scope == gooidc.ScopeOpenID })
	return &oauth2.Config{
		ClientID: config.ClientID, Endpoint: provider.Endpoint(), RedirectURL: config.RedirectURL, Scopes: slices.Insert(scopes, 0, gooidc.ScopeOpenID),
	}
}

// Begin returns the provider's page, and the attempt that only this browser must know.
func (p *Party) Begin(ctx context.Context, config Config) (page, attempt string, err error) {
	p.init()
	provider, err := p.discover(ctx, config)
	if err != nil {
		return "", "", err
	}
	seed := fmt.Sprint(time.Now().Add(attemptLifetime).Unix(), "-", rand.Text())
	page = config.oauth(provider).AuthCodeURL(p.derive("state", seed), gooidc.Nonce(p.derive("nonce", seed)), oauth2.S256ChallengeOption(p.derive("verifier", seed)))
	if !strings.HasPrefix(page, "https://") && !strings.HasPrefix(page, "http://") {
		return "", "", fault.New(fault.Unavailable, "the identity provider names no web page to sign in at")
	}
	return page, seed + "." + p.derive("seal", seed), nil
}

// open returns the seed of an attempt that is this party's, is fresh, and has that state.
func (p *Party) open(attempt, state string) (string, error) {
	seed, seal, _ := strings.Cut(attempt, ".")
	expiry, _, _ := strings.Cut(seed, "-")
	unix, _ := strconv.ParseInt(expiry, 10, 64) // zero has expired
	if !hmac.Equal([]byte(seal), []byte(p.derive("seal", seed))) || !hmac.Equal([]byte(state), []byte(p.derive("state", seed))) || time.Now().Unix() > unix {
		return "", fault.New(fault.Unauthenticated, "this sign-in was not started in this tab, or took more than %v: start again", policy.FormatDuration(attemptLifetime))
	}
	return seed, nil
}

// Finish takes what the provider sent the browser back with.
func (p *Party) Finish(ctx context.Context, config Config, attempt, state, code string) (Person, error) {
	p.init()
	seed, err := p.open(attempt, state)
	if err == nil {
		err = p.mayCall()
	}
	if err != nil {
		return Person{}, err
	}
	provider, err := p.discover(ctx, config)
	if err != nil {
		return Person{}, err
	}
	client := config.oauth(provider)
	if config.SecretFile != "" {
		secret, err := os.ReadFile(config.SecretFile)
		if err != nil {
			return Person{}, failure(fault.Unavailable, "console.oidc.client_secret_file cannot be read", err)
		}
		client.ClientSecret = strings.TrimSpace(string(secret))
	} else {
		client.Endpoint.AuthStyle = oauth2.AuthStyleInParams
	}
	ctx = gooidc.ClientContext(ctx, config.Client)
	token, err := client.Exchange(ctx, code, oauth2.VerifierOption(p.derive("verifier", seed)))
	if err != nil {
		return Person{}, failure(fault.Unauthenticated, "the identity provider did not accept the sign-in", err)
	}
	raw, _ := token.Extra("id_token").(string) // Verify refuses an empty one
	id, err := provider.Verifier(&gooidc.Config{ClientID: config.ClientID}).Verify(ctx, raw)
	if err == nil && (id.Subject == "" || !hmac.Equal([]byte(id.Nonce), []byte(p.derive("nonce", seed)))) {
		err = errors.New("it has no subject, or another sign-in's nonce")
	}
	claims := map[string]any{}
	if err == nil {
		err = id.Claims(&claims)
	}
	if party, named := claims["azp"]; err == nil && named && party != config.ClientID {
		err = errors.New("it was issued to another client")
	}
	if err != nil {
		return Person{}, failure(fault.Unauthenticated, "the identity provider's ID token is not valid", err)
	}
	addUserInfo(ctx, provider, token, id.Subject, claims)
	return Person{id.Subject, flatten(claims)}, nil
}

// addUserInfo adds the claims that many providers keep out of the ID token. Without them a person matches less, never more.
func addUserInfo(ctx context.Context, provider *gooidc.Provider, token *oauth2.Token, subject string, claims map[string]any) {
	var more map[string]any
	info, err := provider.UserInfo(ctx, oauth2.StaticTokenSource(token))
	if err != nil || info.Subject != subject || info.Claims(&more) != nil {
		return
	}
	for name, value := range more {
		if _, has := claims[name]; !has {
			claims[name] = value
		}
	}
}

// flatten names a nested claim with dots, as realm_access.roles. It drops an address that the provider says it has not verified.
func flatten(claims map[string]any) policy.Claims {
	flat := policy.Claims{}
	var add func(name string, value any)
	add = func(name string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, inner := range value {
				add(name+"."+key, inner)
			}
		case []any:
			for _, item := range value {
				add(name, item)
			}
		case float64:
			flat[name] = append(flat[name], strconv.FormatFloat(value, 'f', -1, 64))
		case string, bool:
			flat[name] = append(flat[name], fmt.Sprint(value))
		}
	}
	for name, value := range claims {
		add(name, value)
	}
	if slices.Contains(flat["email_verified"], "false") {
		delete(flat, "email")
	}
	for i, address := range flat["email"] {
		flat["email"][i] = match.LowerASCII(address)
	}
	return flat
}
