package netaddr

import (
	"net/netip"
	"path"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var spellings = map[string][]string{
	"example.com":           {"EXAMPLE.Com", "example.com.", "ｅｘａｍｐｌｅ。com", "exam\u00adple.com", "example．com。"},
	"xn--bcher-kva.example": {"bücher.example", "BÜCHER.example.", "bu\u0308cher.example", "XN--BCHER-KVA.example"},
	"_srv.a-b.example":      {"_SRV.A-B.example"},
	"192.0.2.1":             {"192.0.2.1.", "::ffff:192.0.2.1", "[::FFFF:c000:201]", "１９２.０.２.１"},
	"2001:db8::1":           {"[2001:db8::1]", "2001:DB8:0:0:0:0:0:0001"},
}

var malformed = []string{
	"", ".", "..", ".example.com", "example..com", "example.com..", "-a.example", "a-.example", "a b.example", "example.com\n",
	"a\x00.example", "a/b", "user@example.com", "example.com:80", "*.example.com", "ex%61mple.com", `a\.example`, "\xff.example",
	"[example.com]", "[192.0.2.1]", "[::1", "::1]", "fe80::1%eth0", "xn--a.example", "xn--example-.com",
	"2130706433", "0x7f000001", "0x7f.1", "127.1", "0177.0.0.1", "1.2.3.4.5", "256.0.0.1", "example.0X10",
	strings.Repeat("a", 64) + ".example", strings.Repeat("a.", 127) + "a",
}

func host(t failer, text string) Host {
	t.Helper()
	h, err := ParseHost(text)
	must(t, err)
	return h
}

func TestEverySpellingOfAHostIsOneHost(t *testing.T) {
	for want, others := range spellings {
		for _, text := range others {
			if got, err := ParseHost(text); err != nil || got != host(t, want) || got.String() != want {
				t.Errorf("%q is %q, %v; want %q", text, got, err, want)
			}
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringMatching(`([a-z0-9]{1,8}\.){0,3}[a-z]{2,6}`).Draw(t, "name")
		var spelt string
		for _, r := range name {
			const fullWidth = 'ａ' - 'a'
			spelt += rapid.SampledFrom([]string{string(r), strings.ToUpper(string(r)), string(r + fullWidth)}).Draw(t, "form")
		}
		if got := host(t, spelt+rapid.SampledFrom([]string{"", ".", "。"}).Draw(t, "end")); got.String() != name {
			t.Fatalf("%q is %q", spelt, got)
		}
	})
}

func TestMalformedAndNumericNamesAreRefused(t *testing.T) {
	for _, text := range malformed {
		if got, err := ParseHost(text); err == nil {
			t.Errorf("%q passed as %q", text, got)
		}
	}
}

func TestEndpoints(t *testing.T) {
	for text, want := range map[string]string{
		"Example.com.": "example.com:443", "example.com:8080": "example.com:8080", "2001:db8::1": "[2001:db8::1]:443",
		"[2001:db8::1]": "[2001:db8::1]:443", "[2001:db8::1]:1": "[2001:db8::1]:1", "[::ffff:192.0.2.1]:80": "192.0.2.1:80",
		"example.com:": "", "example.com:0": "", "example.com:65536": "", "example.com:+80": "", "example.com:http": "", ":80": "",
	} {
		if got, err := ParseEndpoint(text, 443); (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("%q is %v, %v; want %q", text, got, err, want)
		}
	}
}

func TestPatternsHoldOnlyTheirHosts(t *testing.T) {
	for _, c := range []struct{ pattern, in, out string }{
		{"Example.com.", "example.com", "a.example.com example.com.test badexample.com"},
		{"*.example.com", "a.example.com a.b.EXAMPLE.com.", "example.com badexample.com a.example.com.test 192.0.2.1"},
		{"192.0.2.77/24", "192.0.2.0 ::ffff:192.0.2.255", "192.0.3.0 example.com 2001:db8::1"},
		{"::ffff:192.0.2.0/120", "192.0.2.9", "192.0.3.0"},
		{"0.0.0.0/0", "192.0.2.1", "example.com 2001:db8::1"},
		{"*", "example.com 192.0.2.1 2001:db8::1", ""},
	} {
		pattern, err := ParsePattern(c.pattern)
		must(t, err)
		for want, hosts := range map[bool]string{true: c.in, false: c.out} {
			for text := range strings.FieldsSeq(hosts) {
				if pattern.Matches(host(t, text)) != want || new(Pattern).Matches(host(t, text)) {
					t.Errorf("%s should hold %s: %v", c.pattern, text, want)
				}
			}
		}
	}
	for _, text := range []string{"", "*.", "**", "*example.com", "a.*.com", "*.*.com", "*.192.0.2.1", "192.0.2.0/33", "example.com/24"} {
		if got, err := ParsePattern(text); err == nil {
			t.Errorf("%q passed as %v", text, got)
		}
	}
}

func FuzzHost(f *testing.F) {
	for _, texts := range spellings {
		for _, text := range texts {
			f.Add(text)
		}
	}
	for _, text := range append([]string{"*", "10.1.2.3/8", "::ffff:0:0/95", "[::1]:80"}, malformed...) {
		f.Add(text)
	}
	plain := regexp.MustCompile(`^[a-z0-9_.:-]{1,253}$`)
	f.Fuzz(func(t *testing.T, text string) {
		if h, err := ParseHost(text); err == nil {
			if again, err := ParseHost(h.String()); err != nil || again != h || !plain.MatchString(h.String()) || !Exactly(h).Matches(h) {
				t.Errorf("the host %q is %q, and then %q, %v", text, h, again, err)
			}
			if h.IsName() && host(t, strings.ToUpper(h.String())+".") != h {
				t.Errorf("%q is another host in capitals", h)
			}
		}
		if e, err := ParseEndpoint(text, 443); err == nil {
			if again, err := ParseEndpoint(e.String(), 1); err != nil || again != e {
				t.Errorf("the endpoint %q is %v, and then %v, %v", text, e, again, err)
			}
		}
		if p, err := ParsePattern(text); err == nil {
			if again, err := ParsePattern(p.String()); err != nil || again != p || !p.Covers(p) {
				t.Errorf("the pattern %q is %v, and then %v, %v", text, p, again, err)
			}
		}
	})
}

var classes = map[Class]string{
	Public:  "192.0.2.1 9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0 2001:db8::1",
	Private: "10.0.0.1 127.0.0.1 127.255.0.1 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.1 198.18.0.1 ::1 fd12::1 fec0::1",
	Forbidden: "169.254.169.254 169.254.0.1 100.100.100.200 168.63.129.16 192.0.0.192 0.0.0.0 224.0.0.1 255.255.255.255 " +
		":: fe80::1 fe80::1%eth0 ff02::1 fd00:ec2::254",
}

func TestAddressClasses(t *testing.T) {
	for want, addrs := range classes {
		for text := range strings.FieldsSeq(addrs) {
			if got := Classify(netip.MustParseAddr(text)); got != want {
				t.Errorf("%s is of class %d, want %d", text, got, want)
			}
		}
	}
	if Classify(netip.Addr{}) != Forbidden {
		t.Error("the zero address can be dialled")
	}
}

func TestIPv4HiddenInIPv6IsClassedAsWhatIsInside(t *testing.T) {
	check := func(t failer, inside netip.Addr) {
		b := inside.As4()
		in := func(outer string, at int, bytes ...byte) netip.Addr {
			all := netip.MustParseAddr(outer).As16()
			copy(all[at:], bytes)
			return netip.AddrFrom16(all)
		}
		for form, addr := range map[string]netip.Addr{
			"mapped": in("::ffff:0:0", 12, b[:]...), "translated": in("::ffff:0:0:0", 12, b[:]...), "NAT64": in("64:ff9b::", 12, b[:]...),
			"6to4": in("2002::1", 2, b[:]...), "Teredo": in("2001:0:c000:201::", 12, ^b[0], ^b[1], ^b[2], ^b[3]),
		} {
			if got, _ := Embedded(addr); got != inside || Classify(addr) != Classify(inside) {
				t.Fatalf("%s as %s is %s, of class %d", inside, form, got, Classify(addr))
			}
		}
		if got := Classify(in("64:ff9b:1::", 12, b[:]...)); got != max(Private, Classify(inside)) {
			t.Fatalf("%s behind a local NAT64 is of class %d", inside, got)
		}
	}
	for _, addrs := range classes {
		for text := range strings.FieldsSeq(addrs) {
			if addr := netip.MustParseAddr(text); addr.Is4() {
				check(t, addr)
			}
		}
	}
	rapid.Check(t, func(t *rapid.T) { check(t, netip.AddrFrom4(rapid.Make[[4]byte]().Draw(t, "address"))) })
}

var ambiguous = []string{
	"/v1/../a", "/v1/./a", "/v1/..", "/v1/%2e%2E/a", "/v1/..%2fa", "/v1/%252e%252e/a", "/v1//a", "/v1/%252fa", `/v1/a\b`, "/v1/%5c",
	"/v1/..;x/a", "/v1/..%20/a", "/v1/a%00", "/v1/a%0d%0a",
}

func TestPathPatterns(t *testing.T) {
	for _, c := range []struct{ pattern, in, out string }{
		{"/v1/*", "/v1/ /v1/a/b /%761/a /v1/a..b /v1/.well-known", "/v1 /v10/a /V1/a " + strings.Join(ambiguous, " ")},
		{"*", "/ /a", strings.Join(ambiguous, " ")},
		{"/a", "/a", "/a/ /ab"},
		{"/a*a", "/aa /a/b/a", "/a"},
		{"/*/x/*.git", "/a/x/b.git", "/a/y/b.git /a/x/b.git/c"},
		{"/a%2A", "/a* /a%2a", "/ab"},
	} {
		pattern, err := ParsePathPattern(c.pattern)
		must(t, err)
		for want, paths := range map[bool]string{true: c.in, false: c.out} {
			for text := range strings.FieldsSeq(paths) {
				if p, err := ParsePath(text); err != nil || pattern.Matches(p) != want {
					t.Errorf("%s should match %s: %v (%v)", c.pattern, text, want, err)
				}
			}
		}
	}
}

func FuzzPath(f *testing.F) {
	for _, text := range append([]string{"", "*", "/", "/a b/*/é%ff", "/a%3Fb%23", "/%", "a"}, ambiguous...) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if pattern, err := ParsePathPattern(text); err == nil {
			if again, err := ParsePathPattern(pattern.String()); err != nil || again.String() != pattern.String() {
				t.Errorf("the pattern %q is %v, and then %v, %v", text, pattern, again, err)
			}
		}
		p, err := ParsePath(text)
		if err != nil {
			return
		}
		escaped := EscapePath(p.String())
		if again, err := ParsePath(escaped); err != nil || again != p {
			t.Errorf("%q is %q, and then %q, %v", text, p, again, err)
		}
		if own, err := ParsePathPattern(escaped); err != nil || own.Matches(p) == p.Ambiguous() {
			t.Errorf("%q against its own pattern %v: %v", p, own, err)
		}
		if clean := path.Clean(p.String()); !p.Ambiguous() && clean != p.String() && clean+"/" != p.String() {
			t.Errorf("%q is not ambiguous, and yet cleans to %q", p, clean)
		}
	})
}
