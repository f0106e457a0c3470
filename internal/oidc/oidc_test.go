package oidc

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

type object = map[string]any

// provider answers in this process, and issues tokens that a real one would not.
type provider struct {
	published, signing *ecdsa.PrivateKey
	claims, userInfo   object
}

const issuer = "https://id.test"

func (p *provider) RoundTrip(r *http.Request) (*http.Response, error) {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: p.signing}, nil)
	if err != nil {
		return nil, err
	}
	token, err := jwt.Signed(signer).Claims(p.claims).Serialize()
	if err != nil {
		return nil, err
	}
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	err = json.NewEncoder(w).Encode(map[string]any{
		"/.well-known/openid-configuration": object{
			"issuer": issuer, "authorization_endpoint": issuer + "/auth", "token_endpoint": issuer + "/token", "jwks_uri": issuer + "/keys",
			"userinfo_endpoint": issuer + "/me", "id_token_signing_alg_values_supported": []string{"ES256"},
		},
		"/keys":  jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: p.published.Public()}}},
		"/token": object{"access_token": "access", "token_type": "Bearer", "id_token": token},
		"/me":    p.userInfo,
	}[r.URL.Path])
	return w.Result(), err
}

func newKey(t *testing.T) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	return key
}

// signIn lets change act between the two steps.
func signIn(t *testing.T, change func(*provider)) (Person, error) {
	key := newKey(t)
	p, party := &provider{published: key, signing: key, claims: object{}}, new(Party)
	config := Config{policy.OIDC{Issuer: issuer, ClientID: "caisson"}, "https://caisson.test/console/", &http.Client{Transport: p}}
	page, attempt, err := party.Begin(t.Context(), config)
	must(t, err)
	parsed, err := url.Parse(page)
	must(t, err)
	p.claims = object{"iss": issuer, "aud": "caisson", "sub": "ada", "exp": time.Now().Add(time.Hour).Unix(), "nonce": parsed.Query().Get("nonce")}
	change(p)
	return party.Finish(t.Context(), config, attempt, parsed.Query().Get("state"), "code")
}

func TestATokenThatIsNotForThisSignInIsRefused(t *testing.T) {
	for name, claims := range map[string]object{
		"nonce": {"nonce": "other"}, "audience": {"aud": "other"}, "issuer": {"iss": "https://other.test"}, "expiry": {"exp": 1},
		"party": {"aud": []string{"caisson", "other"}, "azp": "other"}, "subject": {"sub": ""},
	} {
		if _, err := signIn(t, func(p *provider) { maps.Copy(p.claims, claims) }); !fault.Is(err, fault.Unauthenticated) {
			t.Errorf("a wrong %s gave %v", name, err)
		}
	}
	if _, err := signIn(t, func(p *provider) { p.signing = newKey(t) }); !fault.Is(err, fault.Unauthenticated) {
		t.Errorf("a wrong signature gave %v", err)
	}
}

func TestAnAttemptExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if _, err := signIn(t, func(*provider) { time.Sleep(attemptLifetime + time.Second) }); !fault.Is(err, fault.Unauthenticated) {
			t.Errorf("got %v", err)
		}
	})
}

func TestClaimsAreReadFromTheTokenAndThenFromTheUserInfo(t *testing.T) {
	for _, c := range []struct {
		token, userInfo object
		claim           string
		want            []string
	}{
		{object{"realm": object{"roles": []any{"a", 7, true}}}, nil, "realm.roles", []string{"a", "7", "true"}},
		{object{"email": "Ada@Corp.test"}, object{"sub": "ada", "email": "other@corp.test"}, "email", []string{"ada@corp.test"}},
		{nil, object{"sub": "ada", "groups": []string{"a"}}, "groups", []string{"a"}},
		{nil, object{"sub": "another", "groups": []string{"a"}}, "groups", nil},
		{object{"email": "ada@corp.test", "email_verified": false}, nil, "email", nil},
		{object{"email": "ada@corp.test", "email_verified": "false"}, nil, "email", nil},
	} {
		person, err := signIn(t, func(p *provider) {
			maps.Copy(p.claims, c.token)
			p.userInfo = c.userInfo
		})
		if err != nil || !reflect.DeepEqual(person.Claims[c.claim], c.want) {
			t.Errorf("%v and %v gave %v, %v", c.token, c.userInfo, person, err)
		}
	}
}
