package oauth

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

const (
	// Keys are read again after keysFresh, or for a token that names a new one, but
	// never within keysPause: anyone can send such a token. While the issuer is
	// down they serve until keysStale.
	keysPause, keysFresh, keysStale = 10 * time.Second, 5 * time.Minute, time.Hour
	clockSkew                       = 5 * time.Second
)

// Not HMAC, whose key would be the public one.
var signatures = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// VerifierConfig says which access tokens are good.
type VerifierConfig struct {
	Issuer, Audience string
	// ClientID and ClientSecret, if set, are for asking the issuer about each
	// token (RFC 7662). Without them a token must be a JWT.
	ClientID, ClientSecret string
	// Transport defaults to Go's own.
	Transport http.RoundTripper
}

// Grant is what a good token says.
type Grant struct {
	Subject string
	Scopes  []string
}

// Verifier checks access tokens.
type Verifier struct {
	config VerifierConfig
	issuer *oauthex.AuthServerMeta
	web    *http.Client

	reading sync.Mutex // held while keys are read, and guards tried
	tried   time.Time

	mu   sync.Mutex // guards what follows
	keys []jose.JSONWebKey
	read time.Time
}

// NewVerifier reads the issuer's metadata and keys, so that a mistake shows at the start.
func NewVerifier(ctx context.Context, config VerifierConfig) (*Verifier, error) {
	at, err := ParseURL(config.Issuer)
	if err != nil {
		return nil, fmt.Errorf("the issuer: %w", err)
	}
	v := &Verifier{config: config, web: careful{cmp.Or(config.Transport, http.DefaultTransport), netaddr.IsLoopback(at.Hostname())}.client()}
	switch v.issuer, err = discoverIssuer(ctx, v.web, config.Issuer, false); {
	case err != nil:
	case config.ClientID != "" && v.issuer.IntrospectionEndpoint == "":
		err = fmt.Errorf("the issuer %s has no introspection endpoint", config.Issuer)
	case config.ClientID != "":
		_, err = v.introspect(ctx, "none")
	case v.issuer.JWKSURI == "":
		err = fmt.Errorf("the issuer %s publishes no keys, so its tokens need --introspect-as", config.Issuer)
	default:
		err = v.readKeys(ctx)
	}
	return v, err
}

// claims are a JWT's, or an answer to introspection.
type claims struct {
	jwt.Claims
	Active   bool   `json:"active"`
	ClientID string `json:"client_id"`
	// Each is a list, or one string with spaces.
	Scope        jwt.Audience   `json:"scope"`
	Scp          jwt.Audience   `json:"scp"`
	Confirmation map[string]any `json:"cnf"`
}

func invalid(format string, args ...any) error {
	return fault.New(fault.Unauthenticated, "the token "+format, args...)
}

// Verify returns an Unauthenticated fault for a bad token, and another error if it cannot tell.
func (v *Verifier) Verify(ctx context.Context, token string) (Grant, error) {
	read := v.open
	if v.config.ClientID != "" {
		read = v.introspect
	}
	said, err := read(ctx, token)
	now, subject := time.Now(), cmp.Or(said.Subject, said.ClientID)
	switch {
	case err != nil:
	case !said.Active:
		err = invalid("is not active")
	case said.Issuer != v.issuer.Issuer:
		err = invalid("is not from the issuer %s", v.issuer.Issuer)
	case !oauthex.MatchesResource(said.Audience, v.config.Audience):
		err = invalid("was not made for %s", v.config.Audience)
	case said.Expiry == nil:
		err = invalid("has no expiry")
	case !now.Before(said.Expiry.Time()):
		err = invalid("has expired")
	case said.NotBefore != nil && now.Add(clockSkew).Before(said.NotBefore.Time()):
		err = invalid("is not valid yet")
	case subject == "":
		err = invalid("has no subject")
	case len(said.Confirmation) > 0:
		err = invalid("is bound to a key, and only bearer tokens are supported")
	default:
		return Grant{subject, strings.Fields(strings.Join(slices.Concat(said.Scope, said.Scp), " "))}, nil
	}
	return Grant{}, err
}

func (v *Verifier) introspect(ctx context.Context, token string) (claims, error) {
	form := url.Values{"token": {token}, "token_type_hint": {"access_token"}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, v.issuer.IntrospectionEndpoint, strings.NewReader(form.Encode()))
	if err != nil {
		return claims{}, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.SetBasicAuth(url.QueryEscape(v.config.ClientID), url.QueryEscape(v.config.ClientSecret))
	said := claims{Claims: jwt.Claims{Issuer: v.issuer.Issuer}} // it need not name itself
	if err := doJSON(v.web, request, &said); err != nil {
		return claims{}, fmt.Errorf("asking the issuer about a token as the client %q: %w", v.config.ClientID, err)
	}
	return said, nil
}

// open checks a JWT's signature.
func (v *Verifier) open(ctx context.Context, token string) (said claims, err error) {
	signed, err := jwt.ParseSigned(token, signatures)
	if err != nil {
		return said, invalid("is not a JWT signed with a public-key algorithm")
	}
	keys, err := v.keysNamed(ctx, signed.Headers[0].KeyID)
	if err != nil {
		return said, err
	}
	for _, key := range keys {
		if (key.Algorithm == "" || key.Algorithm == signed.Headers[0].Algorithm) && signed.Claims(key.Key, &said) == nil {
			said.Active = true
			return said, nil
		}
	}
	return claims{}, invalid("is not signed by %s", v.issuer.Issuer)
}

func (v *Verifier) known(id string) (keys []jose.JSONWebKey, age time.Duration) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, key := range v.keys {
		if id == "" || key.KeyID == id {
			keys = append(keys, key)
		}
	}
	return keys, time.Since(v.read)
}

func (v *Verifier) keysNamed(ctx context.Context, id string) ([]jose.JSONWebKey, error) {
	keys, age := v.known(id)
	if len(keys) > 0 && age < keysFresh {
		return keys, nil
	}
	err := v.readKeys(context.WithoutCancel(ctx)) // others wait for them too
	if keys, age = v.known(id); age > keysStale {
		return nil, errors.Join(errors.New("the issuer's keys have not been readable for an hour"), err)
	}
	return keys, nil
}

func (v *Verifier) readKeys(ctx context.Context) error {
	v.reading.Lock()
	defer v.reading.Unlock()
	if time.Since(v.tried) < keysPause {
		return nil
	}
	var set struct{ Keys []json.RawMessage }
	err := getJSON(ctx, v.web, v.issuer.JWKSURI, &set)
	if v.tried = time.Now(); err != nil {
		return fmt.Errorf("reading the issuer's keys: %w", err)
	}
	var keys []jose.JSONWebKey
	for _, encoded := range set.Keys {
		// One of an unknown kind must not spoil the rest.
		if key := new(jose.JSONWebKey); key.UnmarshalJSON(encoded) == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, *key)
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.keys, v.read = keys, v.tried
	return nil
}
