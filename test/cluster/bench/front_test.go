//go:build cluster

package bench

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"database/sql"
	"encoding/pem"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/bucket/buckettest"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/store/storetest"
)

// front is a real one, with a database and a storage of its own.
type front struct {
	process
	admin, agent *apiclient.Client
	postgres     process
	db           *sql.DB
}

func newClient(address, key string) *apiclient.Client {
	return &apiclient.Client{URL: "http://" + address, Key: key, Transport: &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: callers}}
}

func writeFiles(b *testing.B, files map[string]string) (folder string) {
	folder = b.TempDir()
	for name, content := range files {
		must(b, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
	}
	return folder
}

// makeCertificates returns each role's folder for --cluster-tls.
func makeCertificates(b *testing.B) map[link.Role]string {
	encode := func(kind string, der []byte, err error) string {
		must(b, err)
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	newKey := func() *ecdsa.PrivateKey {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		must(b, err)
		return key
	}
	until, signer := time.Now().AddDate(1, 0, 0), newKey()
	authority := &x509.Certificate{Subject: pkix.Name{CommonName: "bench"}, NotAfter: until, IsCA: true, BasicConstraintsValid: true}
	issue := func(certificate *x509.Certificate, key *ecdsa.PrivateKey) string {
		der, err := x509.CreateCertificate(rand.Reader, certificate, authority, key.Public(), signer)
		return encode("CERTIFICATE", der, err)
	}
	root, folders := issue(authority, signer), map[link.Role]string{}
	for _, role := range []link.Role{link.Front, link.Worker} {
		key := newKey()
		der, err := x509.MarshalPKCS8PrivateKey(key)
		folders[role] = writeFiles(b, map[string]string{
			"ca.crt": root, "tls.key": encode("PRIVATE KEY", der, err),
			"tls.crt": issue(&x509.Certificate{DNSNames: []string{string(role)}, NotAfter: until}, key),
		})
	}
	return folders
}

func startFront(b *testing.B, certificates string, workers ...string) *front {
	url, postmaster := storetest.PostgresOverTCP(b)
	db, err := sql.Open("pgx", url)
	must(b, err)
	b.Cleanup(func() { db.Close() })
	var fsync string
	if must(b, db.QueryRow(`SHOW fsync`).Scan(&fsync)); fsync != "on" {
		b.Fatal("the database does not sync its commits")
	}
	env, address := append(buckettest.Start(b).Env(), "CAISSON_DATABASE_URL="+url), freeAddress(b)
	f := &front{admin: newClient(address, control.NewSecret()), agent: newClient(address, control.NewSecret()), postgres: process(postmaster), db: db}
	keys := writeFiles(b, map[string]string{"root": rand.Text() + rand.Text(), control.AdminKey: f.admin.Key, control.AgentKey: f.agent.Key})
	f.process, _ = start(b, env, "cluster", "front", "--listen="+address, "--cluster-listen="+freeAddress(b), "--cluster-tls="+certificates,
		"--keys="+keys, "--linger=1s", "--workers="+strings.Join(workers, ","))
	return f
}

func (f *front) number(b *testing.B, query string, args ...any) (number float64) {
	b.Helper()
	must(b, f.db.QueryRow(query, args...).Scan(&number))
	return number
}
