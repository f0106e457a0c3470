package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cluster/link/linktest"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const echo Call[string, string] = "echo"

var quiet = slog.New(slog.DiscardHandler)

func identityOf(t *testing.T, by *linktest.Authority, role Role) *Identity {
	t.Helper()
	identity, err := LoadIdentity(by.Issue(string(role)), role, quiet)
	must(t, err)
	return identity
}

// serve answers echo, and returns its address.
func serve(t *testing.T, as *Identity, answer func(context.Context, string) (string, error)) string {
	t.Helper()
	mux := &Mux{Log: quiet}
	echo.Handle(mux, answer)
	listener, err := as.Listen(t.Context(), "127.0.0.1:0")
	must(t, err)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute, ErrorLog: slog.NewLogLogger(quiet.Handler(), slog.LevelWarn)}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return listener.Addr().String()
}

func repeat(_ context.Context, in string) (string, error) { return in, nil }

type peer struct {
	via     *http.Transport
	address string
}

func (p peer) Send(ctx context.Context, name string, body []byte) ([]byte, error) {
	defer p.via.CloseIdleConnections()
	return Post(ctx, p.via, p.address, name, nil, body)
}

// trusting shows a certificate, if it has one, and checks nothing. So only the server can refuse.
func trusting(as *Identity) *http.Transport {
	config := &tls.Config{InsecureSkipVerify: true}
	if as != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return as.certificate.Current(), nil }
	}
	return &http.Transport{TLSClientConfig: config}
}

func TestEachRoleAnswersOnlyTheOtherOfItsOwnCluster(t *testing.T) {
	ours, theirs := linktest.NewAuthority(t), linktest.NewAuthority(t)
	for role, other := range map[Role]Role{Front: Worker, Worker: Front} {
		address := serve(t, identityOf(t, ours, role), repeat)
		if got, err := echo.Do(t.Context(), peer{trusting(identityOf(t, ours, other)), address}, "hello"); err != nil || got != "hello" {
			t.Errorf("%s answered its peer %q, %v", role, got, err)
		}
		for name, as := range map[string]*Identity{"its own role": identityOf(t, ours, role), "another cluster": identityOf(t, theirs, other), "no certificate": nil} {
			if echo.Send(t.Context(), peer{trusting(as), address}, "hello") == nil {
				t.Errorf("%s answered %s", role, name)
			}
		}
	}
}

func TestEachRoleCallsOnlyTheOtherOfItsOwnCluster(t *testing.T) {
	ours, theirs := linktest.NewAuthority(t), linktest.NewAuthority(t)
	for role, other := range map[Role]Role{Front: Worker, Worker: Front} {
		via := identityOf(t, ours, role).Transport()
		must(t, echo.Send(t.Context(), peer{via, serve(t, identityOf(t, ours, other), repeat)}, "hello"))
		for name, as := range map[string]*Identity{"its own role": identityOf(t, ours, role), "another cluster": identityOf(t, theirs, other)} {
			// The client's handshake is over before the server has judged it, so this refusal is the client's.
			if err := echo.Send(t.Context(), peer{via, serve(t, as, repeat)}, "hello"); !errors.Is(err, ErrUnreached) {
				t.Errorf("%s called %s, and got %v", role, name, err)
			}
		}
	}
}

func TestACertificateThatWouldNotDoIsRefusedAtTheStart(t *testing.T) {
	ours := linktest.NewAuthority(t)
	mixed := ours.Issue(string(Front))
	must(t, os.Rename(filepath.Join(linktest.NewAuthority(t).Issue(), "ca.crt"), filepath.Join(mixed, "ca.crt")))
	for dir, want := range map[string]string{
		ours.Issue(string(Worker)):                "for the name " + string(Front),
		ours.Issue(string(Front), string(Worker)): "pose as the other",
		ours.Issue("*.caisson.internal"):          "pose as the other",
		mixed:                                     "signed by ca.crt",
	} {
		if _, err := LoadIdentity(dir, Front, quiet); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOnlyErrorsThatAreSafeToShowCross(t *testing.T) {
	ours := linktest.NewAuthority(t)
	crossing := map[string]error{
		"missing": store.ErrNotFound, "retired": ErrRetired, "elsewhere": control.ErrElsewhere,
		"busy": fault.Retry(time.Minute, "wait"), "quota": &store.QuotaError{Team: "a", Resource: store.CPUs, Quota: 1, Wanted: 2},
	}
	to := peer{identityOf(t, ours, Worker).Transport(), serve(t, identityOf(t, ours, Front), func(_ context.Context, name string) (string, error) {
		return "", errors.Join(fmt.Errorf("at /private/%s", name), crossing[name])
	})}
	for name, want := range crossing {
		if err := echo.Send(t.Context(), to, name); !reflect.DeepEqual(err, want) {
			t.Errorf("%v became %v", want, err)
		}
	}
	if err := echo.Send(t.Context(), to, "other"); err == nil || strings.Contains(err.Error(), "private") {
		t.Errorf("got %v", err)
	}
	if err := (Call[int, string])(echo).Send(t.Context(), to, 1); !fault.Is(err, fault.Invalid) {
		t.Errorf("a call of the wrong form got %v", err)
	}
}

func TestACallerKeepsTheDifferenceBetweenAllProfilesAndNone(t *testing.T) {
	for _, profiles := range [][]string{nil, {}, {"strict"}} {
		by := control.Principal{Team: "a", Name: "é\r\n", Role: control.Agent, Profiles: profiles, KeyID: "k", Credential: "k.1"}
		got, err := DecodeHop(Hop{Caller: by.Caller()}.Encode())
		must(t, err)
		if c := got.Caller; !reflect.DeepEqual(c.Profiles, profiles) || c.Name != by.Name || c.KeyID != "k" || c.Credential != "k.1" {
			t.Errorf("%+v became %+v", by, c)
		}
	}
}

func FuzzHop(f *testing.F) {
	by := control.Principal{Team: "a", Role: control.Admin, Profiles: []string{}, ExpiresAt: time.Unix(1_800_000_000, 0).UTC()}
	for _, seed := range []string{"", "e30", "bnVsbA", "e30=", Hop{Run: "r", Sandbox: "\x00\r\n", Caller: by.Caller(), Door: Door{API: true}}.Encode()} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		hop, err := DecodeHop(value)
		if err != nil {
			return
		}
		encoded := hop.Encode()
		if encoded == "" || strings.ContainsFunc(encoded, func(r rune) bool { return r <= ' ' || r > '~' }) {
			t.Fatalf("%q is no header's value", encoded)
		}
		if again, err := DecodeHop(encoded); err != nil || again.Encode() != encoded {
			t.Fatalf("%+v became %+v, %v", hop, again, err)
		}
	})
}
