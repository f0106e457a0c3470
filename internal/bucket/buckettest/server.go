//go:build cluster

// Package buckettest runs SeaweedFS on loopback, for tests that need real object storage.
package buckettest

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/caisson-sandbox/caisson/internal/bucket"
)

const (
	name         = "caisson"
	startTimeout = 2 * time.Minute
	// emptyDigest is the SHA-256 of no bytes.
	emptyDigest = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
)

// Server has one bucket, and refuses requests that are not signed.
type Server struct {
	// Address is that of its S3 door.
	Address string

	t         testing.TB
	dir       string
	secret    string
	arguments []string
	process   *exec.Cmd
}

// Start runs the program weed until the test ends. That takes seconds, so let subtests share it.
func Start(t testing.TB) *Server {
	t.Helper()
	if _, err := exec.LookPath("weed"); err != nil {
		t.Fatal("these tests need SeaweedFS's weed on PATH; make test-cluster installs it")
	}
	s := &Server{t: t, dir: t.TempDir(), secret: rand.Text()}
	identities := filepath.Join(s.dir, "s3.json")
	s.must(os.WriteFile(identities, fmt.Appendf(nil,
		`{"identities": [{"name": "test", "credentials": [{"accessKey": "test", "secretKey": %q}], "actions": ["Admin"]}]}`, s.secret), 0o600))
	s.arguments = []string{
		"server", "-dir=" + s.dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.minFreeSpace=0", "-volume.preStopSeconds=0",
		"-s3", "-s3.config=" + identities, "-s3.iam=false", "-s3.port.iceberg=0",
		"-filer.localSocket=" + filepath.Join(s.dir, "f"), "-s3.localSocket=" + filepath.Join(s.dir, "s"),
	}
	var held []net.Listener
	for _, flag := range strings.Fields("master.port master.port.grpc volume.port volume.port.grpc filer.port filer.port.grpc s3.port.grpc s3.port") {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		s.must(err)
		held, s.Address = append(held, listener), listener.Addr().String()
		s.arguments = append(s.arguments, "-"+flag+"="+strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	for _, listener := range held {
		listener.Close()
	}
	t.Cleanup(s.Stop)
	s.Restart()
	return s
}

func (s *Server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// Stop kills it, and keeps its objects.
func (s *Server) Stop() {
	if s.process != nil {
		_ = s.process.Process.Kill() // it may have ended by itself
		_ = s.process.Wait()
		s.process = nil
	}
}

// Restart returns when it serves again, at the same address.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	log, err := os.Create(filepath.Join(s.dir, "log"))
	s.must(err)
	defer log.Close()
	process := exec.Command("weed", s.arguments...)
	// Neither this account's settings nor its keys are to reach it.
	process.Dir, process.Env, process.Stdout, process.Stderr = s.dir, []string{"HOME=" + s.dir}, log, log
	// With its default sequencer, it gives out old IDs again after a kill.
	process.Env = append(process.Env, "WEED_MASTER_SEQUENCER_TYPE=snowflake", "WEED_MASTER_SEQUENCER_SEQUENCER_SNOWFLAKE_ID=1")
	s.must(process.Start())
	s.process = process

	b, err := bucket.New(s.Config())
	s.must(err)
	defer b.Close()
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(250 * time.Millisecond) {
		if err = s.makeBucket(); err == nil {
			err = b.Put(context.Background(), "ready", make([]byte, 1<<16))
		}
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			said, _ := os.ReadFile(log.Name())
			s.t.Fatalf("SeaweedFS did not start: %v\n%s", err, said[max(0, len(said)-4096):])
		}
	}
}

// makeBucket leaves it to the first write to show whether it worked.
func (s *Server) makeBucket() error {
	request, err := http.NewRequest(http.MethodPut, "http://"+s.Address+"/"+name, nil)
	s.must(err)
	request.Close = true
	request.Header.Set("X-Amz-Content-Sha256", emptyDigest)
	s.must(v4.NewSigner().SignHTTP(context.Background(), aws.Credentials{AccessKeyID: "test", SecretAccessKey: s.secret},
		request, emptyDigest, "s3", "us-east-1", time.Now()))
	response, err := (&http.Client{Timeout: 10 * time.Second}).Do(request)
	if err == nil {
		response.Body.Close()
	}
	return err
}

// Config describes a prefix that nothing has used.
func (s *Server) Config() bucket.Config {
	return bucket.Config{URL: "s3://" + name + "/" + rand.Text() + "?endpoint=http://" + s.Address, AccessKey: "test", SecretKey: s.secret}
}

// Env is Config as the variables of a process.
func (s *Server) Env() []string {
	config := s.Config()
	return []string{bucket.Variable + "=" + config.URL, "AWS_ACCESS_KEY_ID=" + config.AccessKey, "AWS_SECRET_ACCESS_KEY=" + config.SecretKey}
}

// Bucket returns an empty one.
func (s *Server) Bucket(t testing.TB) *bucket.Bucket { return open(t, s.Config()) }

// StrictBucket returns an empty one behind a proxy, which adds two of AWS's checks that SeaweedFS lacks.
func (s *Server) StrictBucket(t testing.TB) *bucket.Bucket {
	transport := new(http.Transport)
	pass := &httputil.ReverseProxy{Transport: transport, Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", s.Address
	}}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // one that is cut short fails further on
		r.Body = io.NopCloser(bytes.NewReader(body))
		sum := sha256.Sum256(body)
		if r.Header.Get("X-Amz-Copy-Source") != "" {
			http.Error(w, "<Error><Code>AccessDenied</Code></Error>", http.StatusForbidden)
		} else if claimed := r.Header.Get("X-Amz-Checksum-Sha256"); claimed != "" && claimed != base64.StdEncoding.EncodeToString(sum[:]) {
			http.Error(w, "<Error><Code>BadDigest</Code></Error>", http.StatusBadRequest)
		} else {
			pass.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(transport.CloseIdleConnections)
	t.Cleanup(proxy.Close)
	config := s.Config()
	config.URL = strings.Replace(config.URL, "http://"+s.Address, proxy.URL, 1)
	return open(t, config)
}

func open(t testing.TB, config bucket.Config) *bucket.Bucket {
	t.Helper()
	b, err := bucket.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Close)
	return b
}
