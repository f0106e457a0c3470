package link

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/servetls"
)

// Role is the name in a certificate. Every process of a role has the same one.
type Role string

// The roles. Each takes connections only from the other.
const (
	Front  Role = "front.caisson.internal"
	Worker Role = "worker.caisson.internal"
)

const (
	dialPatience = 2 * time.Second
	// handshakePatience is longer: a peer that has taken the connection is there, and may only be short of CPU.
	handshakePatience = 8 * time.Second
)

// Identity is a process's certificate and the authority that it trusts. Both follow their files.
type Identity struct {
	certificate   *servetls.Certificate
	authorityFile string
	peer          Role
}

// LoadIdentity reads a folder with ca.crt, tls.crt and tls.key.
func LoadIdentity(dir string, role Role, log *slog.Logger) (_ *Identity, err error) {
	i := &Identity{authorityFile: filepath.Join(dir, "ca.crt"), peer: Front}
	if role == Front {
		i.peer = Worker
	}
	if i.certificate, err = servetls.Load(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"), log); err != nil {
		return nil, err
	}
	own := i.certificate.Current()
	var chain []*x509.Certificate
	for _, encoded := range own.Certificate {
		parsed, err := x509.ParseCertificate(encoded)
		if err != nil {
			return nil, err
		}
		chain = append(chain, parsed)
	}
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		if err := i.verify(chain, role, usage); err != nil {
			return nil, fmt.Errorf("tls.crt must be signed by ca.crt, for the name %s, as both a server and a client: %w", role, err)
		}
	}
	if own.Leaf.VerifyHostname(string(i.peer)) == nil {
		return nil, fmt.Errorf("tls.crt is also good for %s, so one role could pose as the other", i.peer)
	}
	return i, nil
}

// Certificate returns its own.
func (i *Identity) Certificate() *servetls.Certificate { return i.certificate }

func (i *Identity) verify(chain []*x509.Certificate, role Role, usage x509.ExtKeyUsage) error {
	encoded, err := os.ReadFile(i.authorityFile)
	if err != nil {
		return err
	}
	roots, between := x509.NewCertPool(), x509.NewCertPool()
	if !roots.AppendCertsFromPEM(encoded) || len(chain) == 0 {
		return errors.New("ca.crt or the peer has no certificate")
	}
	for _, certificate := range chain[1:] {
		between.AddCert(certificate)
	}
	_, err = chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: between, DNSName: string(role), KeyUsages: []x509.ExtKeyUsage{usage}})
	return err
}

// config checks the peer by itself, so that a renewed authority needs no restart.
func (i *Identity) config(peerUsage x509.ExtKeyUsage) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true,
		DynamicRecordSizingDisabled: true,
		GetCertificate:              func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return i.certificate.Current(), nil },
		GetClientCertificate:        func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return i.certificate.Current(), nil },
		VerifyConnection:            func(state tls.ConnectionState) error { return i.verify(state.PeerCertificates, i.peer, peerUsage) },
	}
}

// keepAlive finds a peer whose host has died, which resets no connection.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 4}

// Listen takes connections from the other role.
func (i *Identity) Listen(ctx context.Context, address string) (net.Listener, error) {
	listener, err := (&net.ListenConfig{KeepAliveConfig: keepAlive}).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return tls.NewListener(listener, i.config(x509.ExtKeyUsageClientAuth)), nil
}

// ErrUnreached marks a failure to connect, so nothing of the request has been sent.
var ErrUnreached = errors.New("no connection")

// Conn is one of a Transport's.
type Conn struct {
	*tls.Conn
	closing sync.Once
	closed  chan struct{}
}

// Close implements net.Conn.
func (c *Conn) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// Closed returns a channel that is closed with it.
func (c *Conn) Closed() <-chan struct{} { return c.closed }

// Transport connects to the other role. It speaks HTTP/1.1, whose streams cannot hold each other up, and which can be upgraded.
func (i *Identity) Transport() *http.Transport {
	dialer, config := &net.Dialer{Timeout: dialPatience, KeepAliveConfig: keepAlive}, i.config(x509.ExtKeyUsageServerAuth)
	return &http.Transport{
		DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", ErrUnreached, err)
			}
			secure := tls.Client(conn, config)
			ctx, cancel := context.WithTimeout(ctx, handshakePatience)
			defer cancel()
			if err := secure.HandshakeContext(ctx); err != nil {
				conn.Close()
				return nil, fmt.Errorf("%w: %w", ErrUnreached, err)
			}
			return &Conn{Conn: secure, closed: make(chan struct{})}, nil
		},
		DisableCompression: true, MaxIdleConnsPerHost: 128, IdleConnTimeout: time.Minute,
	}
}
