// Package servetls is what Caisson's listeners share: a certificate that follows its files, and the refusal of plain HTTP beyond loopback.
package servetls

import (
	"bytes"
	"context"
	"crypto/tls"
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

// Certificate follows its files, so that a renewal needs no restart.
type Certificate struct {
	certFile, keyFile string
	log               *slog.Logger

	mu      sync.Mutex // guards the fields below
	loaded  *tls.Certificate
	checked time.Time
	failing bool
	watcher func(*tls.Certificate) error
}

// Load reads a certificate's two PEM files.
func Load(certFile, keyFile string, log *slog.Logger) (*Certificate, error) {
	c := &Certificate{certFile: certFile, keyFile: keyFile, log: log}
	return c, c.load()
}

// Watch tells of the certificate now, and of each new one before any client sees it. One that fails there is not used.
func (c *Certificate) Watch(tell func(*tls.Certificate) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watcher = tell
	return tell(c.loaded)
}

func (c *Certificate) load() error {
	c.checked = time.Now()
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return err
	}
	if isNew := c.loaded == nil || !bytes.Equal(pair.Leaf.Raw, c.loaded.Leaf.Raw); isNew {
		if c.watcher != nil {
			if err := c.watcher(&pair); err != nil {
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

// Current returns the one that a client would be given now.
func (c *Certificate) Current() *tls.Certificate {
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

// Serve is plain HTTP if there is no certificate.
func (c *Certificate) Serve(server *http.Server, listener net.Listener, http2 bool) error {
	if c == nil {
		return server.Serve(listener)
	}
	if !http2 {
		server.Protocols = new(http.Protocols)
		server.Protocols.SetHTTP1(true)
	}
	server.TLSConfig = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.Current(), nil }}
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

// CheckPlain refuses an address that other hosts could reach without TLS. It opens nothing.
func CheckPlain(address, listenFlag, tlsFlags string) error {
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
