// Package cafile lets a client trust a private certificate authority beside the host's.
package cafile

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
)

// Variable names the file for the command line and the Go SDK.
const Variable = "CAISSON_CA_FILE"

// Trusting returns a copy of a transport that also trusts the PEM certificates in a file. With no file it returns the transport.
func Trusting(transport *http.Transport, file string) (*http.Transport, error) {
	if file == "" {
		return transport, nil
	}
	encoded, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("reading the certificate authority: %w", err)
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if !roots.AppendCertsFromPEM(encoded) {
		return nil, fmt.Errorf("reading the certificate authority: %s holds no PEM certificate", file)
	}
	transport = transport.Clone()
	transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	return transport, nil
}
