package server

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/home"
)

// apiListener is where the API is served.
type apiListener struct {
	net.Listener
	// certificate is nil without TLS.
	certificate *certificate
}

// checkExposure refuses plain HTTP beyond loopback, unless it was asked for.
func (o ServeOptions) checkExposure() error {
	var api, ports error
	if o.CertFile == "" {
		api = checkPlain(o.Listen, "--listen", "--tls-cert and --tls-key")
	}
	if o.Ports.Listen != "" && o.Ports.CertFile == "" {
		ports = checkPlain(o.Ports.Listen, "--ports-listen", "--ports-cert and --ports-key")
	}
	if err := cmp.Or(api, ports); err == nil || !o.InsecureHTTP {
		return err
	}
	o.Log.Warn("listening beyond loopback without TLS: keys cross the network in the clear unless a proxy adds it")
	return nil
}

func (o ServeOptions) listen() (l apiListener, err error) {
	if (o.CertFile == "") != (o.KeyFile == "") {
		return l, errors.New("TLS takes both --tls-cert and --tls-key")
	}
	if err := o.checkExposure(); err != nil {
		return l, err
	}
	if o.CertFile != "" {
		l.certificate = &certificate{certFile: o.CertFile, keyFile: o.KeyFile, log: o.Log}
		if err := l.certificate.load(); err != nil {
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
	l.certificate.renewed = func(pair *tls.Certificate) error {
		return dirs.Announce(home.Address{URL: urlOf(pair), Local: local.String(), Pin: home.PinOf(pair.Leaf), PrivateCA: isPrivate(pair)})
	}
	return urlOf(l.certificate.loaded), l.certificate.renewed(l.certificate.loaded)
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

func (l apiListener) serve(server *http.Server) error {
	// As without TLS: the streams of MCP and of terminals take over their connections, which HTTP/2 has no way to do.
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(true)
	return l.certificate.serve(server, l)
}
