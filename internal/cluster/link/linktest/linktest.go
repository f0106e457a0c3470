// Package linktest issues the certificates of a test's cluster.
package linktest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Authority is one cluster's.
type Authority struct {
	t           testing.TB
	certificate *x509.Certificate
	key         ed25519.PrivateKey
}

func (a *Authority) must(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}

// NewAuthority returns one that no other trusts.
func NewAuthority(t testing.TB) *Authority {
	a := &Authority{t: t}
	a.certificate, a.key = a.sign(&x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	return a
}

func (a *Authority) sign(wanted *x509.Certificate) (*x509.Certificate, ed25519.PrivateKey) {
	public, key, err := ed25519.GenerateKey(nil)
	a.must(err)
	wanted.Subject.CommonName, wanted.NotBefore, wanted.NotAfter = "member", time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	parent, signer := a.certificate, a.key
	if parent == nil {
		wanted.Subject.CommonName, parent, signer = "authority", wanted, key
	}
	encoded, err := x509.CreateCertificate(rand.Reader, wanted, parent, public, signer)
	a.must(err)
	made, err := x509.ParseCertificate(encoded)
	a.must(err)
	return made, key
}

// Issue returns a folder with ca.crt, and with tls.crt and tls.key for some names.
func (a *Authority) Issue(names ...string) (dir string) {
	made, key := a.sign(&x509.Certificate{DNSNames: names, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}})
	encoded, err := x509.MarshalPKCS8PrivateKey(key)
	dir = a.t.TempDir()
	write := func(name, kind string, content []byte) error {
		return os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content}), 0o600)
	}
	a.must(errors.Join(err, write("ca.crt", "CERTIFICATE", a.certificate.Raw), write("tls.crt", "CERTIFICATE", made.Raw), write("tls.key", "PRIVATE KEY", encoded)))
	return dir
}
