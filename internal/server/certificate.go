package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

// certificateCheck is how soon a renewed certificate is noticed.
const certificateCheck = time.Second

// certificate follows its files, so that a renewal needs no restart.
type certificate struct {
	certFile, keyFile string
	log               *slog.Logger
	// renewed, if set, is told of a new one before any client sees it.
	renewed func(*tls.Certificate) error

	mu      sync.Mutex // guards the fields below
	loaded  *tls.Certificate
	checked time.Time
	failing bool
}

func (c *certificate) load() error {
	c.checked = time.Now()
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return err
	}
	if isNew := c.loaded == nil || !bytes.Equal(pair.Leaf.Raw, c.loaded.Leaf.Raw); isNew {
		if c.renewed != nil {
			if err := c.renewed(&pair); err != nil {
				return err
			}
		}
		if time.Now().After(pair.Leaf.NotAfter) {
			c.log.Warn("the certificate has expired", "file", c.certFile, "expired", pair.Leaf.NotAfter)
		} else if c.loaded != nil {
			c.log.Info("serving a new certificate", "file", c.certFile, "expires", pair.Leaf.NotAfter)
		}
	}
	c.loaded = &pair
	return nil
}

func (c *certificate) current() *tls.Certificate {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.checked) > certificateCheck {
		err := c.load()
		if err != nil && !c.failing {
			c.log.Warn("the certificate cannot be read, so the last one stays in use", "file", c.certFile, "error", err)
		}
		c.failing = err != nil
	}
	return c.loaded
}

// serve is plain HTTP if there is no certificate.
func (c *certificate) serve(server *http.Server, listener net.Listener) error {
	if c == nil {
		return server.Serve(listener)
	}
	server.TLSConfig = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.current(), nil }}
	server.ErrorLog = slog.NewLogLogger(quietHandshakes{c.log.Handler()}, slog.LevelWarn)
	return server.ServeTLS(listener, "", "")
}

// quietHandshakes lowers failed handshakes to debug: anyone can fail one, and must not fill the log by it.
type quietHandshakes struct{ slog.Handler }

func (h quietHandshakes) Handle(ctx context.Context, record slog.Record) error {
	if !strings.HasPrefix(record.Message, "http: panic") {
		record.Level = slog.LevelDebug
	}
	if !h.Enabled(ctx, record.Level) {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

// isPrivate reports whether the host's own authorities do not vouch for a certificate.
func isPrivate(pair *tls.Certificate) bool {
	between := x509.NewCertPool()
	for _, encoded := range pair.Certificate[1:] {
		if parsed, err := x509.ParseCertificate(encoded); err == nil {
			between.AddCert(parsed)
		}
	}
	_, err := pair.Leaf.Verify(x509.VerifyOptions{Intermediates: between, CurrentTime: pair.Leaf.NotAfter})
	return err != nil
}

// checkPlain refuses an address that other hosts could reach without TLS. It opens nothing.
func checkPlain(address, listenFlag, tlsFlags string) error {
	at, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; pass another %s", err, listenFlag)
	}
	if !at.IP.IsLoopback() {
		return fmt.Errorf("%s %s reaches beyond loopback, where keys and tokens would travel in the clear: pass %s, "+
			"or --insecure-http if a proxy or a private network protects them", listenFlag, address, tlsFlags)
	}
	return nil
}
