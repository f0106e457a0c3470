// Package authority is the deployment's certificate authority, with which the
// gateway opens a guest's TLS. Guests trust its certificate; its key stays here.
package authority

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

const (
	rootLife = 20 * 365 * 24 * time.Hour
	leafLife = 7 * 24 * time.Hour
	// skew is how far behind a guest's clock may be.
	skew      = time.Hour
	maxLeaves = 4096
)

// Generate returns a new authority as PEM: its certificate, then its key.
func Generate() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	root := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Caisson"}, CommonName: "Caisson broker " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-skew), NotAfter: time.Now().Add(rootLife),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:     true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, root, root, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return append(encode("CERTIFICATE", certificate), encode("PRIVATE KEY", private)...), err
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// Authority issues certificates.
type Authority struct {
	root    *x509.Certificate
	key     crypto.PrivateKey
	leafKey *ecdsa.PrivateKey

	mu     sync.Mutex
	leaves map[netaddr.Host]*tls.Certificate
}

// Parse reads what Generate returned.
func Parse(encoded []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(encoded, encoded)
	if err != nil {
		return nil, fmt.Errorf("reading the certificate authority: %w", err)
	}
	leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return &Authority{root: pair.Leaf, key: pair.PrivateKey, leafKey: leafKey, leaves: map[netaddr.Host]*tls.Certificate{}}, err
}

// Certificate returns what a guest must trust, as PEM.
func (a *Authority) Certificate() []byte { return encode("CERTIFICATE", a.root.Raw) }

// Issue returns a certificate for a host. It has the key identifiers and usages
// that strict verifiers demand.
func (a *Authority) Issue(host netaddr.Host) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if leaf := a.leaves[host]; leaf != nil && time.Until(leaf.Leaf.NotAfter) > leafLife/2 {
		return leaf, nil
	}
	public, err := a.leafKey.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	keyID := sha256.Sum256(public)
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Caisson"}},
		NotBefore: time.Now().Add(-skew), NotAfter: time.Now().Add(leafLife),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true, SubjectKeyId: keyID[:20],
	}
	if addr, literal := host.Addr(); literal {
		template.IPAddresses = []net.IP{addr.AsSlice()}
	} else {
		template.DNSNames = []string{host.String()}
	}
	if name := host.String(); len(name) <= 64 {
		template.Subject.CommonName = name
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.root, a.leafKey.Public(), a.key)
	if err != nil {
		return nil, err
	}
	parsed, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	if len(a.leaves) >= maxLeaves {
		clear(a.leaves)
	}
	a.leaves[host] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey, Leaf: parsed}
	return a.leaves[host], nil
}
