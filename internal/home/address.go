package home

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Address is how the data directory's server is reached.
type Address struct {
	Version int    `json:"version"`
	URL     string `json:"url"`
	// With TLS, Local is where it listens on this host, and Pin the digest of its certificate.
	Local     string `json:"local,omitempty"`
	Pin       string `json:"pin,omitempty"`
	PrivateCA bool   `json:"privateCA,omitempty"`
}

func (d Dirs) addressFile() string { return filepath.Join(d.Data, "server.json") }

// PinOf returns a certificate's digest.
func PinOf(leaf *x509.Certificate) string { return fmt.Sprintf("%x", sha256.Sum256(leaf.Raw)) }

// Announce tells other processes where the server that holds the lock listens.
func (d Dirs) Announce(address Address) error {
	address.Version = 1
	encoded, err := json.Marshal(address)
	if err != nil {
		return err
	}
	return renameio.WriteFile(d.addressFile(), encoded, 0o600)
}

// Withdraw undoes Announce.
func (d Dirs) Withdraw() error { return os.RemoveAll(d.addressFile()) }

// Announced returns what was last announced, or the zero address.
func (d Dirs) Announced() (address Address) {
	if encoded, err := os.ReadFile(d.addressFile()); err != nil || json.Unmarshal(encoded, &address) != nil {
		return Address{}
	}
	return address
}

// ServerTransport reaches the data directory's server, never through a proxy. With TLS it accepts only the
// certificate that the server has announced, so it needs no authority or DNS, and works after an expiry too.
func (d Dirs) ServerTransport() *http.Transport {
	transport := &http.Transport{DisableCompression: true}
	if local := d.Announced().Local; local != "" {
		transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, local)
		}
		transport.TLSClientConfig = &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
			if PinOf(state.PeerCertificates[0]) != d.Announced().Pin { // read again, since this handshake may have found a renewal
				return errors.New("its certificate is not the one that the data directory's server announced")
			}
			return nil
		}}
	}
	return transport
}
