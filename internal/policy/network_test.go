package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

func withEgress(t failer, egress string) Profile {
	t.Helper()
	return resolve(t, parse(t, withProfile("egress: "+egress)), Request{Profile: "p"})
}

func network(t failer, profile Profile, request NetworkRequest, mirrors ...Rule) *Network {
	t.Helper()
	n, err := profile.Network(request, mirrors)
	must(t, err)
	return n
}

func endpoint(t failer, text string) netaddr.Endpoint {
	t.Helper()
	to, err := netaddr.ParseEndpoint(text, 443)
	must(t, err)
	return to
}

// verdict decides on "HOST", or on "METHOD HOST PATH" with any of "body", "upgrade" and overriding methods after it.
func verdict(t failer, n *Network, attempt string) string {
	t.Helper()
	var ask bool
	var denial *Denial
	if words := strings.Fields(attempt); len(words) == 1 {
		var route Route
		route, denial = n.Connect(endpoint(t, attempt))
		ask = route.Ask
	} else {
		path, err := netaddr.ParsePath(words[2])
		must(t, err)
		r := HTTPRequest{To: endpoint(t, words[1]), Method: words[0], Path: path}
		r.HasBody, r.Upgrade = slices.Contains(words, "body"), slices.Contains(words, "upgrade")
		r.Overrides = slices.DeleteFunc(words[3:], func(word string) bool { return !IsMethod(word) })
		_, ask, denial = n.Request(r)
	}
	switch {
	case denial != nil:
		return "deny"
	case ask:
		return "ask"
	}
	return "allow"
}

// verdicts lists attempts, with commas between them, by what should become of them.
type verdicts map[string]string

func (v verdicts) check(t *testing.T, n *Network) {
	t.Helper()
	for want, attempts := range v {
		for attempt := range strings.SplitSeq(attempts, ",") {
			if got := verdict(t, n, strings.TrimSpace(attempt)); got != want {
				t.Errorf("%s: got %s, want %s", attempt, got, want)
			}
		}
	}
}

func TestTheExamplesEgress(t *testing.T) {
	p := parse(t, example)
	profile := resolve(t, p, Request{})
	mirror := Rule{Host: netaddr.Exactly(endpoint(t, "packages.test").Host), Methods: []string{"GET"}, ReadOnly: true}
	verdicts{
		"allow": "GET API.example.com. /v1/a, GET api.example.com:80 /v1/, mirror.corp.example:8080, a.example.com, GET packages.test /a",
		"ask":   "POST api.example.com /v1/a, GET api.example.com /v1/a POST, GET api.example.com /v1/a upgrade",
		"deny": `PUT api.example.com /v1/a, GET api.example.com /v2/a, GET api.example.com /v1/../a, GET api.example.com /v1/a DELETE,
			api.example.com:22, mirror.corp.example, example.com, 192.0.2.1, CONNECT a.example.com /, TRACE a.example.com /,
			POST packages.test /a, GET packages.test /a body, GET packages.test /a upgrade`,
	}.check(t, network(t, profile, NetworkRequest{AllowOut: []string{"*.example.com"}}, mirror))
	if rules := profile.Egress.Allow; rules[0].Secret != "example-token" || rules[0].Private || !rules[1].Private || p.Warnings() != nil {
		t.Errorf("got %+v, with the warnings %q", rules, p.Warnings())
	}
}

func TestEmptyNullAndAbsentListsAllowNothing(t *testing.T) {
	nothing := verdicts{"deny": "GET a.test /, GET a.test:80 /, GET 192.0.2.1 /"}
	nothing.check(t, new(Network))
	for _, name := range []string{Standard, Strict} {
		nothing.check(t, network(t, Default().profiles[name], NetworkRequest{AllowOut: []string{}}))
	}
	for _, empty := range []string{"[]", "null", ""} {
		for _, egress := range []string{
			"{allow: %s}", "{allow: [{host: a.test, ports: %s}]}", "{allow: [{host: a.test, methods: %s}]}", "{allow: [{host: a.test, paths: %s}]}",
		} {
			egress = fmt.Sprintf(egress, empty)
			t.Run(egress, func(t *testing.T) { nothing.check(t, network(t, withEgress(t, egress), NetworkRequest{})) })
		}
		if _, err := withEgress(t, "{callers_may_allow: "+empty+"}").Network(NetworkRequest{AllowOut: []string{"a.test"}}, nil); err == nil {
			t.Errorf("a ceiling of %q let a caller name a host", empty)
		}
	}
}

func TestMistakesInEgressHaveTheirLine(t *testing.T) {
	for rule, want := range map[string]string{
		"{ports: [80]}":                                 "needs a host",
		"{host: a.test, method: GET}":                   "method",
		"{host: a.test, ask: [PSOT]}":                   "not an HTTP method",
		"{host: a.test, ports: [0]}":                    "not a port",
		"{host: a.test, paths: [v1]}":                   "starts with /",
		"{host: 'https://a.test'}":                      "is not a host",
		"{host: 0x7f.1}":                                "is not a host",
		"{host: 'a.test:81', ports: [80]}":              "has a port",
		"{ports: [80], host: 'a.test:81'}":              "has a port",
		"{host: a.test, protocol: tcp, methods: [GET]}": "are for HTTP",
		"{host: a.test, protocol: tcp, secret: s}":      "cannot add a secret",
		"{host: a.test, tls: false}":                    "only for protocol: postgres",
	} {
		_, err := Parse([]byte(withProfile("egress:", "  allow:", "    - b.test", "    - "+rule)))
		if err == nil || !strings.HasPrefix(err.Error(), "line 7: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want line 7 and %q", rule, err, want)
		}
	}
}

func TestMetadataIsNeverOpenAndPrivateTakesAnOperator(t *testing.T) {
	const (
		forbidden = "169.254.169.254, 100.100.100.200, 0.0.0.0, fd00:ec2::254, ::ffff:169.254.169.254, 64:ff9b::a9fe:a9fe"
		private   = "10.0.0.1, 127.0.0.1, ::1, 2002:7f00:1::"
	)
	everything := []string{"*", "0.0.0.0/0", "::/0"}
	opened, closed := verdicts{"deny": forbidden, "allow": private}, verdicts{"deny": forbidden + "," + private, "allow": "192.0.2.1"}
	opened.check(t, network(t, withEgress(t, "{allow: [{host: '*', private: true}]}"), NetworkRequest{}))
	opened.check(t, network(t, withEgress(t, "{}"), NetworkRequest{Operator: OperatorGrants{AllowPrivate: everything}}))
	closed.check(t, network(t, withEgress(t, "{allow: ['*']}"), NetworkRequest{}))
	closed.check(t, network(t, withEgress(t, "{}"), NetworkRequest{Operator: OperatorGrants{Allow: everything}}))
	closed.check(t, network(t, withEgress(t, "{open: true}"), NetworkRequest{AllowOut: everything}))

	for class, want := range map[netaddr.Class][2]bool{netaddr.Public: {true, true}, netaddr.Private: {false, true}, netaddr.Forbidden: {}} {
		for i, rule := range []*Rule{{}, {Private: true}} {
			if denial := new(Network).Address(rule, endpoint(t, "a.test"), netip.MustParseAddr("192.0.2.1"), class); (denial == nil) != want[i] {
				t.Errorf("a name of class %d with private: %v gave %v", class, rule.Private, denial)
			}
		}
	}
}

func TestAskCannotBeSlippedPast(t *testing.T) {
	verdicts{
		"ask":   "GET a.test /admin/x, GET a.test /%61dmin/x, GET a.test /admin%2Fx, b.test:22, db.test:5432",
		"allow": "DELETE a.test /other",
		"deny":  "GET a.test //admin/x, GET a.test /x/../admin/x, GET a.test /%2e/admin/x, GET db.test:5432 /",
	}.check(t, network(t, withEgress(t, `{open: true, allow: [{host: a.test, paths: [/admin/*], ask: true}, a.test, `+
		`{host: 'b.test:22', ask: true}, {host: db.test, protocol: postgres, ask: true}]}`), NetworkRequest{}))
}

func TestStrictHoldsWhateverIsNotARead(t *testing.T) {
	verdicts{
		"allow": "GET a.test /, HEAD a.test /, OPTIONS a.test /",
		"ask":   "POST a.test /, DELETE a.test /, BREW a.test /, GET a.test / body, GET a.test / upgrade, GET a.test / PUT, a.test:22",
	}.check(t, network(t, Default().profiles[Strict], NetworkRequest{Operator: OperatorGrants{Allow: []string{"a.test", "a.test:22"}}}))
}

func TestACallersOptions(t *testing.T) {
	open, all := withEgress(t, "{open: true, allow: [own.test]}"), []string{"0.0.0.0/0"}
	verdicts{"allow": "a.test:22, 192.0.2.1"}.check(t, network(t, open, NetworkRequest{}))
	verdicts{"deny": "a.test, own.test, 192.0.2.1"}.check(t, network(t, open, NetworkRequest{NoInternet: true}))
	verdicts{"allow": "a.test, 192.0.2.1:22", "deny": "b.test, own.test, 192.0.2.2"}.
		check(t, network(t, open, NetworkRequest{AllowOut: []string{"a.test", "192.0.2.1"}, DenyOut: all}))
	verdicts{"allow": "198.51.100.1", "deny": "192.0.2.1, 64:ff9b::c000:201"}.
		check(t, network(t, open, NetworkRequest{DenyOut: []string{"192.0.2.0/24"}}))

	bounded := withEgress(t, "{callers_may_allow: ['*.a.test', 10.0.0.0/8]}")
	for want, request := range map[string]NetworkRequest{
		"callers_may_allow":    {AllowOut: []string{"*.test"}},
		"egress.open":          {AllowOut: all},
		"not a public address": {AllowOut: []string{"10.0.0.1"}},
		"not a URL":            {AllowOut: []string{"https://b.a.test/"}},
		"addresses and ranges": {DenyOut: []string{"a.test"}},
		"cannot be set":        {Headers: map[string]map[string]string{"b.a.test": {"host": "b.test"}}},
		"line break":           {Headers: map[string]map[string]string{"b.a.test": {"X": "a\r\nb"}}},
		"not a public host":    {Proxy: &CallerProxy{Address: "10.0.0.1:1080"}},
		"more than":            {AllowOut: make([]string, maxListed+1)},
	} {
		if _, err := bounded.Network(request, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestACallerGetsNoMoreThanTheCeiling(t *testing.T) {
	const rules = `{host: a.test, methods: [GET, POST], paths: [/v1/*], ask: [POST]}, {host: '*.b.test', ask: true}, {host: 10.0.0.1, private: true}`
	profile := withEgress(t, "{callers_may_allow: ['*.test', 192.0.2.0/24], allow: ["+rules+"]}")
	ceiling := network(t, withEgress(t, "{allow: ["+rules+", {host: '*.test', ports: [22, 80, 443]}, {host: 192.0.2.0/24, ports: [22, 80, 443]}]}"), NetworkRequest{})
	hosts := []string{"a.test", "x.b.test", "c.test", "other.example", "192.0.2.1", "10.0.0.1"}
	allowOut := rapid.SliceOfN(rapid.SampledFrom(append(hosts, "*.test", "a.test:22", "10.0.0.1:22", "192.0.2.0/25", "*")), 0, 3)
	denyOut := rapid.SliceOfN(rapid.SampledFrom([]string{"0.0.0.0/0", "192.0.2.0/24", "10.0.0.0/8"}), 0, 2)
	rapid.Check(t, func(t *rapid.T) {
		n, err := profile.Network(NetworkRequest{
			NoInternet: rapid.Bool().Draw(t, "no internet"), AllowOut: allowOut.Draw(t, "allowOut"), DenyOut: denyOut.Draw(t, "denyOut"),
		}, nil)
		if err != nil {
			return
		}
		for _, host := range hosts {
			for _, form := range []string{"GET %s /v1/a", "POST %s /v1/a", "PUT %s:80 /v1/a", "GET %s /v2", "%s:22"} {
				attempt := fmt.Sprintf(form, host)
				got, most := verdict(t, n, attempt), verdict(t, ceiling, attempt)
				// The ceiling's wide rule also takes what the rule for a.test leaves, and a caller's must not.
				if host == "a.test" && (strings.HasPrefix(form, "PUT") || strings.HasSuffix(form, "/v2")) {
					most = "deny"
				}
				if got != "deny" && got != most {
					t.Fatalf("%s: got %s, and the ceiling is %s", attempt, got, most)
				}
			}
		}
	})
}

func TestTheMostSpecificHeaderRuleAppliesAndAllowsNothing(t *testing.T) {
	headers := map[string]map[string]string{}
	want := map[string]string{"a.b.test": "a.b.test", "x.b.test": "*.b.test", "b.test": "*.test", "a.example": ""}
	for _, pattern := range []string{"*.test", "*.b.test", "a.b.test"} {
		headers[pattern] = map[string]string{"X-Rule": pattern}
	}
	n := network(t, withEgress(t, "{}"), NetworkRequest{Headers: headers})
	for host, pattern := range want {
		if got := n.HeadersFor(endpoint(t, host).Host)["X-Rule"]; got != pattern || n.Lookup(endpoint(t, host).Host) == nil {
			t.Errorf("%s has the headers of %q, want %q and no lookup", host, got, pattern)
		}
	}
}

func TestWarnings(t *testing.T) {
	for rules, want := range map[string]string{
		"169.254.0.0/16":             "no rule can open",
		"10.0.0.0/8":                 "without private: true",
		"'fc00::/7'":                 "without private: true",
		"{host: '*', private: true}": "every private network",
		"{host: a.test, paths: []}":  "empty list",
		"{host: a.test, methods: [GET], ask: [POST]}": "refused rather than held",
		"'*.test', {host: a.test, ask: true}":         "allow[1]: it never applies",
		"{host: a.test, ask: true}, '*.test'":         "",
		"0.0.0.0/0, '::/0'":                           "",
	} {
		got := strings.Join(parse(t, withProfile("egress: {allow: ["+rules+"]}")).Warnings(), "\n")
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s gave %q, want %q", rules, got, want)
		}
	}
}

// checkDraft returns the network of a draft, which must allow each attempt that a rule can name.
func checkDraft(t failer, attempts ...Attempt) *Network {
	draft := Suggest(Standard, attempts)
	n := network(t, resolve(t, parse(t, draft), Request{}), NetworkRequest{})
	for _, rule := range n.Rules() {
		if _, err := netaddr.ParseHost(rule.Host.String()); err != nil || rule.Private || rule.Secret != "" || n.egress.Open {
			t.Fatalf("the draft is too wide:\n%s", draft)
		}
	}
	for _, a := range attempts {
		host, err := netaddr.ParseHost(a.Host)
		if err != nil || rangeClass(netaddr.Exactly(host)) != netaddr.Public {
			continue
		}
		denial := n.Lookup(host)
		if path, err := netaddr.ParsePath(a.Path); err == nil && a.Port != 0 && IsMethod(a.Method) && !path.Ambiguous() {
			_, _, denial = n.Request(HTTPRequest{To: netaddr.Endpoint{Host: host, Port: a.Port}, Method: a.Method, Path: path})
		}
		if denial != nil {
			t.Fatalf("%v, under:\n%s", denial, draft)
		}
	}
	return n
}

func TestADraftAllowsWhatWasAskedForAndLittleElse(t *testing.T) {
	verdicts{"allow": "db.test:5432", "deny": "POST a.test /v1/a, GET a.test /v1/b, a.test:80, db.test"}.check(t, checkDraft(t,
		Attempt{Host: "a.test"}, Attempt{Host: "a.test", Port: 443, Method: "GET", Path: "/v1/a"}, Attempt{Host: "db.test", Port: 5432}))
	attempt := rapid.Custom(func(t *rapid.T) Attempt {
		return Attempt{Host: "a.test", Port: 443, Method: "GET", Path: rapid.StringMatching(`(/[ab*"é.;]{0,2}){1,4}`).Draw(t, "path")}
	})
	rapid.Check(t, func(t *rapid.T) { checkDraft(t, rapid.SliceOfN(attempt, 10, 40).Draw(t, "attempts")...) })
}

func FuzzSuggest(f *testing.F) {
	f.Add("a.test", uint16(443), "GET", "/v1/*")
	f.Add("[2001:db8::1]", uint16(8080), "POST", "/\"]\u2028%ff%23")
	f.Add("a.test\n      open: true", uint16(0), "GET]", "")
	f.Add("null", uint16(0), "", "")
	f.Add("10.0.0.1", uint16(80), "PUT", "/../a")
	f.Fuzz(func(t *testing.T, host string, port uint16, method, path string) {
		checkDraft(t, Attempt{Host: host, Port: port, Method: method, Path: path, Denied: true})
	})
}
