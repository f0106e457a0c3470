package oauth

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
)

// The ways in which a client proves who it is.
const (
	byNothing = "none"
	byHeader  = "client_secret_basic"
	byForm    = "client_secret_post"
	byKey     = "private_key_jwt"
)

// identity is who Caisson is at one issuer.
type identity struct {
	ClientID     string `json:"clientID"`
	ClientSecret string `json:"clientSecret,omitempty"`
	// ClientKey is in PKCS #8.
	ClientKey []byte `json:"clientKey,omitempty"`
	Method    string `json:"method"`
}

// registered is the configured identity, with the way that this issuer takes it.
func (c *Client) registered(issuer *oauthex.AuthServerMeta) (who identity, err error) {
	who = identity{ClientID: c.config.ClientID, ClientSecret: c.config.ClientSecret, Method: byHeader}
	switch offered := issuer.TokenEndpointAuthMethodsSupported; {
	case c.config.ClientKey != nil:
		who.Method = byKey
		who.ClientKey, err = x509.MarshalPKCS8PrivateKey(c.config.ClientKey)
	case who.ClientSecret == "":
		who.Method = byNothing
	case slices.Contains(offered, byForm) && !slices.Contains(offered, byHeader):
		who.Method = byForm
	}
	return who, err
}

// assertion proves that the client has its key (RFC 7523).
func (who identity) assertion(issuer string) (string, error) {
	key, err := x509.ParsePKCS8PrivateKey(who.ClientKey)
	if err != nil {
		return "", err
	}
	algorithm := jose.RS256
	switch key := key.(type) {
	case *ecdsa.PrivateKey:
		algorithm = map[int]jose.SignatureAlgorithm{256: jose.ES256, 384: jose.ES384, 521: jose.ES512}[key.Params().BitSize]
	case ed25519.PrivateKey:
		algorithm = jose.EdDSA
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, nil)
	if err != nil {
		return "", err
	}
	now := time.Now()
	return jwt.Signed(signer).Claims(jwt.Claims{
		Issuer: who.ClientID, Subject: who.ClientID, Audience: jwt.Audience{issuer}, ID: rand.Text(),
		IssuedAt: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(now.Add(time.Minute)),
	}).Serialize()
}

// refusal is an issuer's considered no.
type refusal struct{ code, description string }

func (r *refusal) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("the issuer answered %.64q: %.300q", r.code, r.description), `: ""`)
}

func (l login) tokenRequest(ctx context.Context, form url.Values) (*http.Request, error) {
	form.Set("resource", l.Resource)
	if l.Method != byHeader {
		form.Set("client_id", l.ClientID)
	}
	switch l.Method {
	case byForm:
		form.Set("client_secret", l.ClientSecret)
	case byKey:
		assertion, err := l.assertion(l.Issuer)
		if err != nil {
			return nil, fmt.Errorf("signing with the client's key: %w", err)
		}
		form.Set("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer")
		form.Set("client_assertion", assertion)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, l.TokenURL, strings.NewReader(form.Encode()))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Content-Type": {"application/x-www-form-urlencoded"}, "Accept": {"application/json"}}
	if l.Method == byHeader {
		request.SetBasicAuth(url.QueryEscape(l.ClientID), url.QueryEscape(l.ClientSecret))
	}
	return request, nil
}

// requestToken is not x/oauth2's, which cannot name the resource when it refreshes.
func (c *Client) requestToken(ctx context.Context, l login, form url.Values) (login, error) {
	// An answer that is abandoned may hold the only refresh token that is still good.
	request, err := l.tokenRequest(context.WithoutCancel(ctx), form)
	if err != nil {
		return login{}, err
	}
	response, err := c.careful.client().Do(request)
	if err != nil {
		return login{}, err
	}
	defer response.Body.Close()
	var answer struct {
		Access      string      `json:"access_token"`
		Refresh     string      `json:"refresh_token"`
		Type        string      `json:"token_type"`
		Seconds     json.Number `json:"expires_in"`
		Error       string      `json:"error"`
		Description string      `json:"error_description"`
	}
	err = json.NewDecoder(io.LimitReader(response.Body, maxDocument)).Decode(&answer)
	switch status := response.StatusCode; {
	case answer.Error != "" && status < 500 && status != http.StatusTooManyRequests:
		return login{}, &refusal{answer.Error, answer.Description}
	case err != nil || status != http.StatusOK || answer.Access == "":
		return login{}, fmt.Errorf("%.200s answered %d, with no token", l.TokenURL, status)
	case answer.Type != "" && !strings.EqualFold(answer.Type, "bearer"):
		return login{}, fmt.Errorf("the issuer gave a token of type %.32q, and only bearer tokens are supported", answer.Type)
	}
	l.AccessToken, l.RefreshToken, l.RenewAt = answer.Access, cmp.Or(answer.Refresh, l.RefreshToken), time.Time{}
	if seconds, _ := answer.Seconds.Int64(); seconds > 0 && (l.Machine || l.RefreshToken != "") {
		life := time.Duration(min(seconds, 1<<30)) * time.Second
		l.RenewAt = time.Now().Add(life - min(life/2, time.Minute))
	}
	return l, nil
}
