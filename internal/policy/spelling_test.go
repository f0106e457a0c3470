package policy

import (
	"testing"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

func TestNoSpellingGetsRoundAnEarlierRulesAsk(t *testing.T) {
	parsed, err := Parse([]byte(`
version: 1
profiles:
  standard:
    egress:
      allow:
        - {host: api.example.com, paths: [/admin/*, /reset], ask: true}
        - {host: api.example.com, methods: [DELETE], ask: true}
        - {host: api.example.com, methods: [GET, POST]}
`))
	if err != nil {
		t.Fatal(err)
	}
	profile, _ := parsed.Resolve(Request{})
	network, err := profile.Network(NetworkRequest{AllowOut: []string{"api.example.com:8443"}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	to, _ := netaddr.ParseEndpoint("api.example.com", 443)
	for _, c := range []struct{ method, path, override, want string }{
		{"GET", "/items", "", "allow"},
		{"GET", "/administrators", "", "allow"},
		{"GET", "/admin/users", "", "ask"},
		{"GET", "/ADMIN/users", "", "ask"},
		{"GET", "/admin;x=1/users", "", "ask"},
		{"GET", "/%2561dmin/users", "", "ask"},
		{"POST", "/reset/", "", "ask"},
		{"DELETE", "/items", "", "ask"},
		{"DELETE", "/items", "GET", "deny"},
		{"POST", "/items", "DELETE", "deny"},
	} {
		request := HTTPRequest{To: to, Method: c.method}
		if request.Path, _ = netaddr.ParsePath(c.path); c.override != "" {
			request.Overrides = []string{c.override}
		}
		got := "allow"
		if _, ask, denial := network.Request(request); denial != nil {
			got = "deny"
		} else if ask {
			got = "ask"
		}
		if got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
	if _, denial := network.Connect(netaddr.Endpoint{Host: to.Host, Port: 8443}); denial == nil {
		t.Error("a caller opened another port of a host that the profile governs")
	}
	headers := map[string]map[string]string{"api.example.com": {"x_http_method_override": "DELETE"}}
	if _, err := profile.Network(NetworkRequest{Headers: headers}, nil); err == nil {
		t.Error("a caller's header rule may override the method")
	}
}
