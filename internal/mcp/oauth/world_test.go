package oauth

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"

	"github.com/go-jose/go-jose/v4"
)

const (
	serverURL = "https://mcp.test/mcp"
	issuerURL = "https://id.test"
)

// world is a transport with a server and an issuer behind it, and no network. The
// tests with a real issuer cannot move its clock, or make it misbehave.
type world struct {
	mu                 sync.Mutex
	resource, issuer   string
	keys               []jose.JSONWebKey
	down               bool
	access, refresh    string
	issued, keysServed int
	// seen has the Authorization header that each host last got.
	seen map[string]string
}

func newWorld() *world {
	return &world{resource: serverURL, issuer: issuerURL, seen: map[string]string{}}
}

func (w *world) addKey(id string) jose.JSONWebKey {
	_, private, _ := ed25519.GenerateKey(nil)
	key := jose.JSONWebKey{Key: private, KeyID: id}
	w.keys = append(w.keys, key.Public())
	return key
}

func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen[r.URL.Host] = r.Header.Get("Authorization")
	answer := httptest.NewRecorder()
	status, body := w.answer(r, answer.Header())
	answer.WriteHeader(status)
	err := json.NewEncoder(answer).Encode(body)
	return answer.Result(), err
}

func (w *world) answer(r *http.Request, header http.Header) (int, any) {
	type object = map[string]any
	origin := "https://" + r.URL.Host
	switch path := r.URL.Path; {
	case r.URL.Host == "elsewhere.test":
		return http.StatusOK, nil
	case path == "/moved":
		header.Set("Location", "https://elsewhere.test/")
		return http.StatusTemporaryRedirect, nil
	case path == "/mcp" && w.access != "" && r.Header.Get("Authorization") == "Bearer "+w.access:
		return http.StatusOK, nil
	case path == "/mcp":
		return http.StatusUnauthorized, nil
	case strings.HasPrefix(path, ResourceMetadataPath):
		return http.StatusOK, object{"resource": w.resource, "authorization_servers": []string{w.issuer}}
	case w.down:
		return http.StatusServiceUnavailable, nil
	case path == "/.well-known/openid-configuration":
		return http.StatusOK, object{"issuer": origin, "token_endpoint": origin + "/token", "jwks_uri": origin + "/keys"}
	case path == "/keys":
		w.keysServed++
		return http.StatusOK, object{"keys": w.keys}
	case path == "/token" && r.ParseForm() == nil:
		return w.grant(r.PostForm)
	}
	return http.StatusNotFound, nil
}

// grant takes each refresh token once, as OAuth 2.1 has it.
func (w *world) grant(form url.Values) (int, any) {
	if form.Get("resource") != serverURL || form.Get("grant_type") == "refresh_token" && form.Get("refresh_token") != w.refresh {
		return http.StatusBadRequest, map[string]string{"error": "invalid_grant"}
	}
	w.issued++
	w.access, w.refresh = fmt.Sprint("access-", w.issued), fmt.Sprint("refresh-", w.issued)
	return http.StatusOK, map[string]any{"access_token": w.access, "refresh_token": w.refresh, "token_type": "Bearer", "expires_in": 600}
}
