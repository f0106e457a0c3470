package dial

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"sync"
)

// hostBundles are where distributions keep their certificates.
var hostBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}

func (d *Dialer) loadTrust() (err error) {
	if file := d.outside.CAFile; file != "" {
		if d.extraCA, err = os.ReadFile(file); err != nil {
			return fmt.Errorf("network.ca_file: %w", err)
		}
		if !x509.NewCertPool().AppendCertsFromPEM(d.extraCA) {
			return fmt.Errorf("network.ca_file: %s holds no PEM certificate", file)
		}
	}
	// Parsing the host's takes longer than a run that needs none.
	d.roots = sync.OnceValue(func() *x509.CertPool {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		roots.AppendCertsFromPEM(d.extraCA)
		return roots
	})
	return nil
}

// TLSConfig verifies a server against what the host trusts. Nothing turns that off.
func (d *Dialer) TLSConfig(serverName string) *tls.Config {
	return &tls.Config{ServerName: serverName, RootCAs: d.roots(), MinVersion: tls.VersionTLS12}
}

// Trusted returns the host's certificates for a guest, which needs them where
// TLS passes unopened. Anything else in those files, such as a key, is left out.
func (d *Dialer) Trusted() (certificates []byte) {
	var bundle []byte
	for _, file := range append([]string{os.Getenv("SSL_CERT_FILE")}, hostBundles...) {
		if bundle, _ = os.ReadFile(file); len(bundle) > 0 {
			break
		}
	}
	for block, rest := pem.Decode(append(append(bundle, '\n'), d.extraCA...)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
		}
	}
	return certificates
}
