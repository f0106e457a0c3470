package bucket

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

func TestURLsAreReadOrRefusedWithTheCause(t *testing.T) {
	for raw, want := range map[string]string{
		"s3://data":                                 "https://data.s3.us-east-1.amazonaws.com/k",
		"s3://data/a/b/?region=eu-west-1":           "https://data.s3.eu-west-1.amazonaws.com/a/b/k",
		"s3://my.data?region=cn-north-1":            "https://s3.cn-north-1.amazonaws.com.cn/my.data/k",
		"s3://data/a b=c+?endpoint=http://s3:8333/": "http://s3:8333/data/a%20b%3Dc%2B/k",
		"":                           "it is not set",
		"https://data":               "no such URL",
		"s3://me:hunter2@data":       "it has a login",
		"s3://Data":                  "its bucket",
		"s3://data/a/../b":           "its prefix",
		"s3://data?endpiont=x":       `unknown setting "endpiont"`,
		"s3://data?region=a/b":       "its region",
		"s3://data?endpoint=":        "its endpoint",
		"s3://data?endpoint=s3:8333": "its endpoint",
		"s3://data?endpoint=http://me:hunter2@s3:80": "its endpoint",
	} {
		p, err := parsePlace(raw, "")
		if u := p.locate("k"); err == nil && u.String() != want {
			t.Errorf("%q: got %s, want %s", raw, u.String(), want)
		} else if err != nil && (!fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%q: got %v, want %s", raw, err, want)
		}
	}
}

func FuzzAKeyStaysBelowItsPrefix(f *testing.F) {
	f.Add("s3://data/p?endpoint=http://s3:1", "a?b#c%2F ü")
	f.Add("s3://data/%3F", "+")
	f.Fuzz(func(t *testing.T, raw, key string) {
		p, err := parsePlace(raw, "")
		if err != nil || key == "" {
			return
		}
		u := p.locate(key)
		if back, err := url.Parse(u.String()); err != nil || back.Path != p.root.Path+"/"+p.prefix+key || back.RawQuery+back.Fragment != "" {
			t.Errorf("%q and %q make %s (%v)", raw, key, u.String(), err)
		}
	})
}

// scripted returns a bucket whose server is told the number of each request.
func scripted(t *testing.T, answer func(w http.ResponseWriter, r *http.Request, try int64)) (*Bucket, *atomic.Int64) {
	tries := new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { answer(w, r, tries.Add(1)) }))
	t.Cleanup(server.Close)
	return at(t, Config{URL: "s3://data?endpoint=" + server.URL, AccessKey: "ACCESS", SecretKey: "SECRET"}), tries
}

func at(t *testing.T, config Config) *Bucket {
	b, err := New(config)
	must(t, err)
	b.Courier.Backoff = time.Millisecond
	t.Cleanup(b.Close)
	return b
}

func download(ctx context.Context, b *Bucket) (string, error) {
	var read bytes.Buffer
	pass, err := b.PassToGet(ctx, "hidden")
	if err == nil {
		_, err = b.Courier.Download(ctx, pass, &read, 100)
	}
	return read.String(), err
}

func expectAway(t *testing.T, err error, words string) {
	t.Helper()
	shown, _ := fault.As(err)
	if !fault.Is(err, fault.Unavailable) || !strings.Contains(shown.Message, "object storage") || !strings.Contains(shown.Message, words) {
		t.Fatalf("got %v, want storage that is unavailable: %s", err, words)
	}
	for _, secret := range []string{"hidden", "ACCESS", "X-Amz-Signature"} {
		if strings.Contains(strings.ReplaceAll(err.Error(), "_ACCESS_", ""), secret) {
			t.Errorf("%q shows %s", err, secret)
		}
	}
}

func TestRefusalsAreTriedAgainOnlyIfTheyMayPass(t *testing.T) {
	for _, c := range []struct {
		status      int
		code, words string
		tries       int64
	}{
		{503, "SlowDown", "503 SlowDown", maxTries},
		{403, "SignatureDoesNotMatch", "check AWS_", 1},
		{404, "NoSuchBucket", "make the bucket", 1},
		{404, "", "404", 1},
		{301, "PermanentRedirect", "region is eu-west-2", 1},
		{400, "hidden ACCESS", "400", 1},
	} {
		b, tries := scripted(t, func(w http.ResponseWriter, r *http.Request, _ int64) {
			w.Header().Set("X-Amz-Bucket-Region", "eu-west-2")
			http.Error(w, fmt.Sprintf("<Error><Code>%s</Code><Message>%s</Message></Error>", c.code, r.URL.Path), c.status)
		})
		_, err := download(t.Context(), b)
		if expectAway(t, err, c.words); tries.Load() != c.tries {
			t.Errorf("%d %s was tried %d times", c.status, c.code, tries.Load())
		}
	}
}

func TestADownloadThatIsCutGoesOnWhereItWas(t *testing.T) {
	b, _ := scripted(t, func(w http.ResponseWriter, _ *http.Request, try int64) {
		w.Header().Set("Content-Length", "9")
		fmt.Fprint(w, "123456789"[:[]int{4, 2, 9}[try-1]])
	})
	if read, err := download(t.Context(), b); err != nil || read != "123456789" {
		t.Errorf("got %q, %v", read, err)
	}
}

func TestAStallIsAnOutage(t *testing.T) {
	for _, begun := range []bool{false, true} {
		b, tries := scripted(t, func(w http.ResponseWriter, r *http.Request, _ int64) {
			if begun {
				fmt.Fprint(w, "12")
				w.(http.Flusher).Flush()
			}
			<-r.Context().Done()
		})
		b.Courier.Stall = 100 * time.Millisecond
		_, err := download(t.Context(), b)
		if expectAway(t, err, "does not answer"); tries.Load() > maxSlowTries {
			t.Errorf("it was tried %d times", tries.Load())
		}
	}
}

func TestAServerThatIsUntrustedOrGoneIsNamedAsSuch(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	b := at(t, Config{URL: "s3://data?endpoint=" + server.URL, AccessKey: "ACCESS", SecretKey: "SECRET"})
	_, err := download(t.Context(), b)
	server.Close()
	expectAway(t, err, "SSL_CERT_FILE")
	_, err = download(t.Context(), b)
	expectAway(t, err, "refuses connections")
	expectAway(t, b.Check(t.Context()), "writing an object")
}

func TestAWebIdentityIsTradedForKeysUntilTheyEnd(t *testing.T) {
	var asked atomic.Int64
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.PostFormValue("WebIdentityToken") != "good" || r.PostFormValue("RoleArn") != "role" {
			http.Error(w, "<ErrorResponse><Error><Code>InvalidIdentityToken</Code></Error></ErrorResponse>", http.StatusBadRequest)
			return
		}
		n := asked.Add(1)
		fmt.Fprintf(w, "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>id</AccessKeyId>"+
			"<SecretAccessKey>key</SecretAccessKey><SessionToken>session%d</SessionToken><Expiration>%s</Expiration>"+
			"</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>", n, time.Now().Add(time.Duration(n-1)*time.Hour).Format(time.RFC3339))
	}))
	defer service.Close()
	file := filepath.Join(t.TempDir(), "token")
	b := at(t, Config{URL: "s3://data?endpoint=" + service.URL, Role: "role", TokenFile: file, TokenService: service.URL})
	must(t, os.WriteFile(file, []byte("bad"), 0o600))
	_, err := b.PassToGet(t.Context(), "k")
	expectAway(t, err, "InvalidIdentityToken")
	must(t, os.WriteFile(file, []byte("good\n"), 0o600))
	for _, want := range []string{"session1", "session2", "session2"} {
		if pass, err := b.PassToGet(t.Context(), "k"); err != nil || !strings.Contains(pass.URL, "X-Amz-Security-Token="+want) {
			t.Errorf("got %v, %v, want %s", pass, err, want)
		}
	}
}
