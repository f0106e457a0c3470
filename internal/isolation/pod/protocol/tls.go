package protocol

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"time"
)

// KeepAlive gives up on a silent peer after some 20 seconds.
var KeepAlive = net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 3 * time.Second, Count: 5}

// TLS returns the configuration of either end. Each knows the other by its key alone, which is made for one pod.
func TLS(own ed25519.PrivateKey, peer ed25519.PublicKey) (*tls.Config, error) {
	blank := new(x509.Certificate)
	certificate, err := x509.CreateCertificate(rand.Reader, blank, blank, own.Public(), own)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: own}},
		// There is no chain or name to check. The handshake still proves that the peer holds its certificate's key.
		InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !peer.Equal(state.PeerCertificates[0].PublicKey) {
				return errors.New("the peer does not have the key that was made for this pod")
			}
			return nil
		},
	}, nil
}
