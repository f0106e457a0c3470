package policy

import (
	"net/netip"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

// Outside is how this deployment reaches the world: the file's network section.
type Outside struct {
	// Proxy and NoProxy replace the host's proxy variables. A Proxy of "none" is none.
	Proxy, NoProxy string
	// ProxyResolves leaves even the names that callers chose for the proxy to look up.
	ProxyResolves bool
	// CAFile holds certificates to trust beside the host's.
	CAFile string
	// Hosts are answered without a lookup.
	Hosts map[netaddr.Host]netip.Addr
	// Mirrors replace what the host's settings name, by tool.
	Mirrors map[string][]string
}

// MirrorTools are the keys of Outside.Mirrors.
var MirrorTools = []string{"pip", "npm", "apt", "go"}

func (o *Outside) reader() reader {
	o.Hosts, o.Mirrors = map[netaddr.Host]netip.Addr{}, map[string][]string{}
	mirrors := map[string]reader{}
	for _, tool := range MirrorTools {
		mirrors[tool] = func(v value) error {
			var urls []string
			defer func() { o.Mirrors[tool] = urls }()
			return list(&urls, urlWith("http", "https"))(v)
		}
	}
	return fields(map[string]reader{
		"proxy": scalar(&o.Proxy, func(text string) (string, error) {
			if text == "none" {
				return text, nil
			}
			return urlWith("http", "https", "socks5", "socks5h")(text)
		}),
		"no_proxy": func(v value) error {
			var hosts []string
			defer func() { o.NoProxy = strings.Join(hosts, ",") }()
			return list(&hosts, text)(v)
		},
		"proxy_resolves": scalar(&o.ProxyResolves, boolean),
		"ca_file":        scalar(&o.CAFile, text),
		"mirrors":        fields(mirrors),
		"hosts": func(v value) error {
			entries, err := v.entries()
			for _, e := range entries {
				name, err := netaddr.ParseHost(e.name)
				if err != nil || !name.IsName() {
					return e.key.errorf("%.100q is not a host name", e.name)
				}
				var addr netip.Addr
				if err := scalar(&addr, netip.ParseAddr)(e.value); err != nil {
					return err
				}
				o.Hosts[name] = addr
			}
			return err
		},
	})
}
