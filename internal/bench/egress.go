package bench

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/authority"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/secret"
	"github.com/caisson-sandbox/caisson/internal/template"
)

const (
	downloadSize = 256 << 20
	// requestsPerRound go over one connection, and the first is left out.
	requestsPerRound = 100
	// egressShare is how many of the other rounds make one of these, which take longer.
	egressShare = 8

	passedHost, brokeredHost = "passed.test", "brokered.test"
	benchToken               = "a-token-for-the-benchmark"
)

const (
	directDownload   = "direct TLS download"
	directPlain      = "direct plain download"
	plainDownload    = "plain download, large reads"
	directRequest    = "direct request"
	passedDownload   = "TLS download, unopened"
	brokeredDownload = "TLS download, through the broker"
	brokeredRequest  = "brokered request, open connection"
)

const egressPolicy = `version: 1
network: {proxy: none, ca_file: ca.pem, hosts: {%[1]s: 127.0.0.1, %[2]s: 127.0.0.1}}
profiles:
  standard:
    egress:
      allow:
        - {host: %[1]s, ports: [%[3]d, %[4]d], private: true}
        - {host: %[2]s, ports: [%[3]d], private: true, secret: token}
`

// plainClient reads a mebibyte at a time, where a TLS client makes system calls for each 16 KiB.
const plainClient = `
import http.client, sys, time
connection, size, began = http.client.HTTPConnection(sys.argv[1]), 0, time.perf_counter()
connection.request("GET", "/download")
response = connection.getresponse()
while piece := response.read(1 << 20):
    size += len(piece)
print(response.status, size, time.perf_counter() - began)
`

// serveOrigin answers HTTPS and HTTP on loopback. It refuses a brokered request that lacks its secret.
func serveOrigin(dir string) (origin *http.Server, port, plainPort int, err error) {
	encoded, err := authority.Generate()
	if err != nil {
		return nil, 0, 0, err
	}
	issuer, err := authority.Parse(encoded)
	if err != nil {
		return nil, 0, 0, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, 0, 0, err
	}
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, 0, 0, errors.Join(err, listener.Close())
	}
	piece := bytes.Repeat([]byte("0123456789abcdef"), 1<<16)
	origin = &http.Server{
		ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{NextProtos: []string{"h2", "http/1.1"}, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			host, _ := netaddr.ParseHost(hello.ServerName)
			return issuer.Issue(host)
		}},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasPrefix(r.Host, brokeredHost) && r.Header.Get("Authorization") != "Bearer "+benchToken {
				w.WriteHeader(http.StatusUnauthorized)
			} else if r.URL.Path != "/download" {
				_, _ = io.WriteString(w, "ok")
			} else {
				w.Header().Set("Content-Length", strconv.Itoa(downloadSize))
				for range downloadSize / len(piece) {
					_, _ = w.Write(piece) // the client reports a short body
				}
			}
		}),
	}
	go func() { _ = origin.ServeTLS(listener, "", "") }() // until it is closed
	go func() { _ = origin.Serve(plain) }()
	return origin, listener.Addr().(*net.TCPAddr).Port, plain.Addr().(*net.TCPAddr).Port,
		os.WriteFile(filepath.Join(dir, "ca.pem"), issuer.Certificate(), 0o600)
}

func egressMeasures() []Measure {
	return []Measure{
		{Name: directPlain, Unit: "MB/s", Note: "Python on the host, HTTP to loopback"},
		{Name: directDownload, Unit: "MB/s", Note: "curl on the host, HTTPS to loopback"},
		{Name: directRequest, Unit: "ms"},
		Measure{Name: plainDownload, Unit: "MB/s"}.atLeast(200, 0.25, directPlain),
		Measure{Name: passedDownload, Unit: "MB/s"}.atLeast(200, 0.25, directDownload),
		Measure{Name: brokeredDownload, Unit: "MB/s"}.atLeast(200, 0.25, directDownload),
		Measure{Name: brokeredRequest, Unit: "ms"}.addsAtMost(2, directRequest),
	}
}

// measureEgress has a client fetch from one loopback server, on the host and in a sandbox by turns.
func (r *run) measureEgress(ctx context.Context) error {
	work, dirs := r.work, r.dirsFor("egress")
	origin, port, plainPort, err := serveOrigin(work)
	if err != nil {
		return err
	}
	defer origin.Close()
	policyFile := filepath.Join(work, "policy.yaml")
	if err := os.WriteFile(policyFile, fmt.Appendf(nil, egressPolicy, passedHost, brokeredHost, port, plainPort), 0o600); err != nil {
		return err
	}
	server, err := startSubject(ctx, dirs, r.env, "--pool=0", "--policy="+policyFile)
	if err != nil {
		return err
	}
	defer server.stop()
	operator, err := server.admin()
	if err == nil {
		_, err = operator.SetSecret(ctx, "token", admin.SecretRequest{Value: benchToken, Binding: secret.Binding{Place: secret.Bearer}})
	}
	if err != nil {
		return err
	}
	sandbox, err := server.Create(ctx, e2b.CreateRequest{TemplateID: template.Base, Timeout: new(3600.0)})
	if err != nil {
		return err
	}

	onHost := func(argv []string) ([]byte, error) { return exec.CommandContext(ctx, argv[0], argv[1:]...).Output() }
	inSandbox := func(argv []string) (output []byte, err error) {
		end, err := sandbox.Run(ctx, apiclient.Command{Argv: argv}, func(event e2b.ProcessEvent) error {
			if event.Data != nil {
				output = append(output, event.Data.Stdout...)
			}
			return nil
		})
		if err == nil && end.ExitCode != 0 {
			err = errors.New(argv[0] + " ended with " + end.Status)
		}
		return output, err
	}
	curl := func(host, path string, flags ...string) []string {
		return append([]string{
			"curl", "--disable", "--http1.1", "--silent", "--output", os.DevNull, "--write-out", `%{http_code} %{size_download} %{time_total}\n`,
			fmt.Sprintf("https://%s:%d%s", host, port, path),
		}, flags...)
	}
	python := func(host string) []string {
		return []string{"python3", "-I", "-c", plainClient, fmt.Sprint(host, ":", plainPort)}
	}
	direct := []string{"--noproxy", "*", "--cacert", filepath.Join(work, "ca.pem"), "--resolve", fmt.Sprintf("%s:%d:127.0.0.1", passedHost, port)}
	requests := fmt.Sprintf("/[0-%d]", requestsPerRound)
	for range r.share(egressShare) {
		for _, fetch := range []struct {
			name string
			run  func([]string) ([]byte, error)
			argv []string
		}{
			{directPlain, onHost, python("127.0.0.1")},
			{plainDownload, inSandbox, python(passedHost)},
			{directDownload, onHost, curl(passedHost, "/download", direct...)},
			{passedDownload, inSandbox, curl(passedHost, "/download")},
			{brokeredDownload, inSandbox, curl(brokeredHost, "/download")},
			{directRequest, onHost, curl(passedHost, requests, direct...)},
			{brokeredRequest, inSandbox, curl(brokeredHost, requests)},
		} {
			output, err := fetch.run(fetch.argv)
			if err = errors.Join(err, r.recordFetches(fetch.name, string(output))); err != nil {
				return fmt.Errorf("%s: %w", fetch.name, err)
			}
		}
	}
	return nil
}

func (r *run) recordFetches(name, output string) error {
	for i, line := range slices.Collect(strings.Lines(output)) {
		var status, size int
		var seconds float64
		if _, err := fmt.Sscan(line, &status, &size, &seconds); err != nil || status != http.StatusOK {
			return fmt.Errorf("the client reported %q", line)
		}
		if size == downloadSize {
			r.add(name, downloadSize/1e6/seconds)
		} else if i > 0 {
			r.add(name, 1000*seconds)
		}
	}
	return nil
}
