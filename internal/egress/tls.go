package egress

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

const tlsHandshakeRecord = 0x16

// readHello returns the ClientHello that begins with start, if it is one, and all that was read.
// The library bounds its size, and joins one that is split across records.
func (f *flow) readHello(start []byte) (hello *tls.ClientHelloInfo, read []byte) {
	seen := bytes.NewBuffer(bytes.Clone(start))
	conn := readOnlyConn{f.guest, io.MultiReader(bytes.NewReader(start), io.TeeReader(f.guest, seen))}
	_ = tls.Server(conn, &tls.Config{GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
		hello = info
		return nil, io.EOF // that is all that was wanted
	}}).Handshake()
	return hello, seen.Bytes()
}

// offersHTTP looks at the guest's ClientHello, and leaves it to be read again.
func (f *flow) offersHTTP() bool {
	hello, read := f.readHello(nil)
	f.guest.unread = append(read, f.guest.unread...)
	return hello != nil && slices.ContainsFunc(hello.SupportedProtos, func(p string) bool { return p == "h2" || strings.HasPrefix(p, "http/") })
}

// checkServerName refuses one that asks a shared server for another of its sites.
func (f *flow) checkServerName(serverName string) error {
	if named, _ := netaddr.ParseHost(serverName); serverName == "" || named == f.to.Host || !f.to.Host.IsName() {
		return nil
	}
	return byCaisson(f.to.String(), "its TLS server name is another host's; connect to each host by its own name")
}

type readOnlyConn struct {
	net.Conn
	from io.Reader
}

func (c readOnlyConn) Read(p []byte) (int, error) { return c.from.Read(p) }
func (readOnlyConn) Write(p []byte) (int, error)  { return len(p), nil }

// serverTLS opens the guest's TLS, as the flow's host and no other.
func (f *flow) serverTLS(protocols ...string) (*tls.Conn, error) {
	var refusal error
	conn := tls.Server(f.guest, &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: protocols, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if refusal = f.checkServerName(hello.ServerName); refusal != nil {
				return nil, refusal
			}
			issuer, err := f.gateway.world.Authority()
			if err != nil {
				f.gateway.world.Log.Error("the certificate authority cannot be used", "error", err)
				return nil, err
			}
			return issuer.Issue(f.to.Host)
		},
	})
	err := conn.HandshakeContext(f.ctx)
	return conn, cmp.Or(refusal, err)
}
