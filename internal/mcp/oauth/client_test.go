package oauth

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/home"
)

func (w *world) client(t *testing.T, config Config) *http.Client {
	config.URL, config.HTTP = serverURL, &http.Client{Transport: w}
	c, err := NewClient(config)
	must(t, err)
	return c.HTTPClient()
}

// loggedIn returns a store with a person's login, whose access token the server no longer takes.
func (w *world) loggedIn(t *testing.T) *Store {
	store := NewStore(home.Dirs{Data: t.TempDir()})
	unlock, err := store.lock(t.Context(), serverURL)
	must(t, err)
	defer unlock()
	w.refresh = "first"
	must(t, store.save(serverURL, login{
		Resource: serverURL, Issuer: issuerURL, TokenURL: issuerURL + "/token", identity: identity{ClientID: "c", Method: byNothing},
		AccessToken: "old", RefreshToken: w.refresh,
	}))
	return store
}

func call(web *http.Client, at string) error {
	response, err := web.Post(at, "application/json", strings.NewReader("{}"))
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	return err
}

var machine = Config{ClientID: "robot", ClientSecret: "s", ClientCredentials: true}

func TestProcessesThatShareALoginRefreshItOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		store := w.loggedIn(t)
		clients := []*http.Client{w.client(t, Config{Store: store}), w.client(t, Config{Store: store})}
		// The first round is refused with the old token. The second comes just before the expiry.
		for round := 1; round <= 2; round++ {
			var calls sync.WaitGroup
			for i := range 8 {
				calls.Go(func() {
					if err := call(clients[i%2], serverURL); err != nil {
						t.Error(err)
					}
				})
			}
			if calls.Wait(); w.issued != round {
				t.Fatalf("%d tokens were issued in %d rounds", w.issued, round)
			}
			time.Sleep(590 * time.Second)
		}
	})
}

func TestOnlyARefusalAsksForANewLogin(t *testing.T) {
	w := newWorld()
	web := w.client(t, Config{Store: w.loggedIn(t)})
	w.down = true
	if err := call(web, serverURL); err == nil || errors.Is(err, ErrLoginNeeded) {
		t.Errorf("with the issuer down: %v", err)
	}
	w.down, w.refresh = false, "revoked"
	if err := call(web, serverURL); !errors.Is(err, ErrLoginNeeded) || !strings.Contains(err.Error(), "caisson mcp login "+serverURL) {
		t.Errorf("with the login revoked: %v", err)
	}
}

func TestOnlyTheServerGetsTheTokenAndNeverACallers(t *testing.T) {
	w := newWorld()
	web := w.client(t, machine)
	must(t, call(web, serverURL))
	must(t, call(web, "https://mcp.test/moved"))
	if w.seen["mcp.test"] != "Bearer access-1" || w.seen["elsewhere.test"] != "" {
		t.Errorf("the hosts saw %v", w.seen)
	}
	request, err := http.NewRequest(http.MethodGet, serverURL, nil)
	must(t, err)
	request.Header.Set("Authorization", "Bearer a-callers")
	if _, err := w.client(t, Config{}).Do(request); !errors.Is(err, ErrLoginNeeded) || w.seen["mcp.test"] != "" {
		t.Errorf("got %v, and the hosts saw %v", err, w.seen)
	}
}

func TestAServerCannotSendCredentialsAstray(t *testing.T) {
	for want, change := range map[string]func(*world){
		"that of another":       func(w *world) { w.resource = "https://other.test/mcp" },
		"needs https":           func(w *world) { w.issuer = "http://other.test" },
		"on this machine":       func(w *world) { w.issuer = "https://localhost" },
		"belongs to the issuer": func(w *world) { w.issuer = "https://other.test" },
	} {
		w := newWorld()
		web := w.client(t, machine)
		must(t, call(web, serverURL))
		w.access = "revoked"
		change(w)
		if err := call(web, serverURL); err == nil || !strings.Contains(err.Error(), want) || w.issued != 1 {
			t.Errorf("want %q, got %v and %d tokens", want, err, w.issued)
		}
	}
}

func TestALoginOpensOnlyForItsOwnServer(t *testing.T) {
	store := newWorld().loggedIn(t)
	must(t, os.Rename(store.file(serverURL), store.file("https://other.test")))
	if found, err := store.load("https://other.test"); !errors.Is(err, ErrLoginNeeded) || found.AccessToken != "" {
		t.Errorf("got %+v, %v", found, err)
	}
}

func TestAResourceCoversOnlyWholeSegments(t *testing.T) {
	paths := rapid.SliceOfN(rapid.SampledFrom([]string{"/a", "/ab", "/b"}), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		resource, path := paths.Draw(t, "resource"), paths.Draw(t, "path")
		origin := rapid.SampledFrom([]string{"https://MCP.test:443", "http://mcp.test", "https://mcp.test:8", "https://mcp.test.evil"}).Draw(t, "origin")
		server, err := ParseURL("https://mcp.test" + strings.Join(path, ""))
		must(t, err)
		want := origin == "https://MCP.test:443" && len(resource) <= len(path) && strings.Join(path[:len(resource)], "") == strings.Join(resource, "")
		if covers(origin+strings.Join(resource, ""), server) != want {
			t.Fatalf("want %v", want)
		}
	})
}
