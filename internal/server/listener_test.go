package server

import (
	"crypto/x509"
	"log/slog"
	"net"
	"net/netip"
	"testing"
)

func TestPlainHTTPBeyondLoopbackTakesAFlag(t *testing.T) {
	for address, exposed := range map[string]bool{
		"127.0.0.1:7766": false, "127.8.8.8:0": false, "[::1]:7766": false, ":7766": true, "0.0.0.0:7766": true, "[::]:7766": true, "192.0.2.1:443": true,
	} {
		plain, log := Doors{Listen: address}, slog.New(slog.DiscardHandler)
		flagged, secure := plain, plain
		flagged.InsecureHTTP, secure.CertFile = true, "file"
		ports := secure
		ports.Ports.Listen = address
		if (plain.checkExposure(log) != nil) != exposed || (ports.checkExposure(log) != nil) != exposed || flagged.checkExposure(log) != nil || secure.checkExposure(log) != nil {
			t.Errorf("%s is judged wrongly", address)
		}
	}
}

func TestTheAnnouncedHostIsOneThatTheCertificateHas(t *testing.T) {
	for want, leaf := range map[string]*x509.Certificate{
		"127.0.0.1":       {DNSNames: []string{"api.example.com"}, IPAddresses: []net.IP{{127, 0, 0, 1}}},
		"localhost":       {DNSNames: []string{"api.example.com", "localhost"}},
		"api.example.com": {DNSNames: []string{"*.example.com", "api.example.com"}},
		"192.0.2.1":       {IPAddresses: []net.IP{{192, 0, 2, 1}}},
	} {
		if got := hostFor(leaf, netip.MustParseAddr("127.0.0.1")); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
