package server

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/servetls"
)

// apiListener is where the API is served.
type apiListener struct {
	net.Listener
	// certificate is nil without TLS.
	certificate *servetls.Certificate
}

// checkExposure refuses plain HTTP beyond loopback, unless it was asked for.
func (o Doors) checkExposure(log *slog.Logger) error {
	var api, ports error
	if o.CertFile == "" {
		api = servetls.CheckPlain(o.Listen, "--listen", "--tls-cert and --tls-key")
	}
	if o.Ports.Listen != "" && o.Ports.CertFile == "" {
		ports = servetls.CheckPlain(o.Ports.Listen, "--ports-listen", "--ports-cert and --ports-key")
	}
	if err := cmp.Or(api, ports); err == nil || !o.InsecureHTTP {
		return err
	}
	log.Warn("listening beyond loopback without TLS: keys cross the network in the clear unless a proxy adds it")
	return nil
}

func (o Doors) listen(log *slog.Logger) (l apiListener, err error) {
	if (o.CertFile == "") != (o.KeyFile == "") {
		return l, errors.New("TLS takes both --tls-cert and --tls-key")
	}
	if err := o.checkExposure(log); err != nil {
		return l, err
	}
	if o.CertFile != "" {
		if l.certificate, err = servetls.Load(o.CertFile, o.KeyFile, log); err != nil {
			return l, fmt.Errorf("reading --tls-cert and --tls-key: %w", err)
		}
	}
	if l.Listener, err = net.Listen("tcp", o.Listen); err != nil {
		return l, fmt.Errorf("%w; pass another --listen", err)
	}
	return l, nil
}

// announce tells this host's commands how to reach it, now and after each renewal. It returns the URL.
func (l apiListener) announce(dirs home.Dirs) (string, error) {
	listening := l.Addr().(*net.TCPAddr).AddrPort()
	local := netip.AddrPortFrom(listening.Addr().Unmap(), listening.Port())
	if local.Addr().IsUnspecified() {
		local = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), local.Port())
	}
	if l.certificate == nil {
		url := "http://" + local.String()
		return url, dirs.Announce(home.Address{URL: url})
	}
	urlOf := func(pair *tls.Certificate) string {
		return "https://" + net.JoinHostPort(hostFor(pair.Leaf, local.Addr()), strconv.Itoa(int(local.Port())))
	}
	return urlOf(l.certificate.Current()), l.certificate.Watch(func(pair *tls.Certificate) error {
		return dirs.Announce(home.Address{URL: urlOf(pair), Local: local.String(), Pin: home.PinOf(pair.Leaf), PrivateCA: isPrivate(pair)})
	})
}

// hostFor returns a host that a client which checks the certificate can call the server by.
func hostFor(leaf *x509.Certificate, local netip.Addr) string {
	hosts := []string{local.String()}
	if local.IsLoopback() {
		hosts = append(hosts, "localhost")
	}
	hosts = append(hosts, leaf.DNSNames...)
	for _, ip := range leaf.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	valid := slices.IndexFunc(hosts, func(host string) bool { return !strings.Contains(host, "*") && leaf.VerifyHostname(host) == nil })
	return hosts[max(0, valid)]
}

// serve speaks only HTTP/1.1, as without TLS: streams of MCP take over their connections, which HTTP/2 has no way to do.
func (l apiListener) serve(server *http.Server) error { return l.certificate.Serve(server, l, false) }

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
