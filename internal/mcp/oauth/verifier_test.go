package oauth

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

func sign(t *testing.T, key jose.JSONWebKey, changes map[string]any) string {
	said := map[string]any{"iss": issuerURL, "aud": []string{"other", serverURL}, "sub": "ada", "exp": time.Now().Add(time.Minute).Unix()}
	maps.Copy(said, changes)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: key}, nil)
	must(t, err)
	token, err := jwt.Signed(signer).Claims(said).Serialize()
	must(t, err)
	return token
}

func (w *world) verifier(t *testing.T) *Verifier {
	v, err := NewVerifier(t.Context(), VerifierConfig{Issuer: issuerURL, Audience: serverURL, Transport: w})
	must(t, err)
	return v
}

func TestEachClaimIsChecked(t *testing.T) {
	w := newWorld()
	key := w.addKey("one")
	v := w.verifier(t)
	grant, err := v.Verify(t.Context(), sign(t, key, map[string]any{"scope": "a b", "scp": []string{"c"}}))
	if err != nil || grant.Subject != "ada" || !slices.Equal(grant.Scopes, []string{"a", "b", "c"}) {
		t.Errorf("a good token gave %+v, %v", grant, err)
	}
	for want, changes := range map[string]map[string]any{
		"not from the issuer": {"iss": "https://other.test"},
		"not made for":        {"aud": serverURL + "2"},
		"no expiry":           {"exp": nil},
		"has expired":         {"exp": time.Now().Unix() - 1},
		"not valid yet":       {"nbf": time.Now().Add(time.Hour).Unix()},
		"no subject":          {"sub": ""},
		"bound to a key":      {"cnf": map[string]any{"jkt": "x"}},
	} {
		if _, err := v.Verify(t.Context(), sign(t, key, changes)); !fault.Is(err, fault.Unauthenticated) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestKeysFollowTheIssuerWithoutFloodingIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		old := w.addKey("old")
		v := w.verifier(t)
		check := func(after time.Duration, key jose.JSONWebKey, good bool, what string) {
			t.Helper()
			time.Sleep(after)
			if _, err := v.Verify(t.Context(), sign(t, key, nil)); (err == nil) != good {
				t.Fatalf("%s gave %v", what, err)
			}
		}
		for range 100 {
			check(0, newWorld().addKey("unknown"), false, "an unknown key")
		}
		if w.keysServed != 1 {
			t.Errorf("the keys were read %d times", w.keysServed)
		}
		fresh := w.addKey("new")
		check(keysPause, fresh, true, "a new key")
		w.keys = w.keys[1:]
		check(keysFresh, old, false, "a withdrawn key")
		w.down = true
		check(keysFresh, fresh, true, "a short outage")
		check(keysStale, fresh, false, "a long outage")
	})
}
