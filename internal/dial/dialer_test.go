package dial

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// fakeNetwork gives each lookup the next answer, and each connection a pipe.
type fakeNetwork struct {
	*Dialer
	answers, dialled []string
	serve            func(net.Conn)
}

func fake(t *testing.T, outside policy.Outside, answers ...string) *fakeNetwork {
	t.Helper()
	outside.NoProxy = "direct.test"
	d, err := New(outside)
	must(t, err)
	n := &fakeNetwork{Dialer: d, answers: answers, serve: func(net.Conn) {}}
	d.Lookup = func(_ context.Context, name string) (addrs []netip.Addr, _ error) {
		if len(n.answers) == 0 {
			t.Fatalf("an unexpected lookup of %s", name)
		}
		for text := range strings.FieldsSeq(n.answers[0]) {
			addrs = append(addrs, netip.MustParseAddr(text))
		}
		n.answers = n.answers[1:]
		return addrs, nil
	}
	d.Connect = func(_ context.Context, address string) (net.Conn, error) {
		n.dialled = append(n.dialled, address)
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			n.serve(theirs)
		}()
		return ours, nil
	}
	return n
}

func target(t *testing.T, text string, private bool) Target {
	t.Helper()
	to, err := netaddr.ParseEndpoint(text, 443)
	must(t, err)
	return Target{Endpoint: to, Check: byClass(to, private)}
}

// expect dials a target, which must be denied unless addresses are given.
func (n *fakeNetwork) expect(t *testing.T, to Target, want ...string) {
	t.Helper()
	n.dialled = nil
	_, err := n.Dial(t.Context(), to)
	if _, denied := errors.AsType[*policy.Denial](err); denied != (want == nil) || !slices.Equal(n.dialled, want) {
		t.Errorf("%v dialled %q, %v; want %q", to, n.dialled, err, want)
	}
}

var direct = policy.Outside{Proxy: "none"}

func TestEachAnswerIsCheckedAndIsWhatIsDialled(t *testing.T) {
	n := fake(t, direct, "203.0.113.7", "10.9.8.7", "::ffff:10.9.8.7 2002:a09:807:: ::ffff:203.0.113.8", "10.9.8.7")
	n.expect(t, target(t, "a.test", false), "203.0.113.7:443")
	n.expect(t, target(t, "a.test", false))
	n.expect(t, target(t, "a.test", false), "203.0.113.8:443")
	n.expect(t, target(t, "a.test", true), "10.9.8.7:443")
}

func TestSomeHostsNeedNoLookupAndAreStillChecked(t *testing.T) {
	named := target(t, "named.test", false)
	n := fake(t, policy.Outside{Proxy: "none", Hosts: map[netaddr.Host]netip.Addr{named.Host: netip.MustParseAddr("10.9.8.7")}})
	n.expect(t, named)
	n.expect(t, target(t, "a.localhost", false))
	n.expect(t, target(t, "203.0.113.7", false), "203.0.113.7:443")
}

func TestOwnListenersAreRefusedUnderAnyRule(t *testing.T) {
	n := fake(t, direct, "127.0.0.2")
	n.OwnPorts = func() []uint16 { return []uint16{7000} }
	for _, host := range []string{"a.test", "localhost", "127.0.0.1", "[::1]", "[::ffff:127.0.0.1]", "[64:ff9b::7f00:1]"} {
		n.expect(t, target(t, host+":7000", true))
	}
	n.expect(t, target(t, "localhost:7001", true), "127.0.0.1:7001")
	n.expect(t, target(t, "203.0.113.7:7000", false), "203.0.113.7:7000")
}

func TestAProxyIsGivenTheOperatorsNamesAndACallersAddresses(t *testing.T) {
	for untrusted, want := range map[bool]string{false: "a.test:443", true: "203.0.113.7:443"} {
		n := fake(t, policy.Outside{Proxy: "http://user:word@proxy.test:3128"}, "203.0.113.7", "10.9.8.7")
		n.serve = func(conn net.Conn) {
			if request, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n"+request.RequestURI+" "+request.Header.Get("Proxy-Authorization"))
			}
		}
		to := target(t, "a.test", false)
		to.Untrusted = untrusted
		conn, err := n.Dial(t.Context(), to)
		must(t, err)
		if got, _ := io.ReadAll(conn); string(got) != want+" Basic dXNlcjp3b3Jk" || !slices.Equal(n.dialled, []string{"proxy.test:3128"}) {
			t.Errorf("%q was asked for %q, want %q", n.dialled, got, want)
		}
		n.expect(t, to)
	}
}

func TestACallersProxyMustBePublic(t *testing.T) {
	n := fake(t, direct, "10.9.8.7")
	if _, err := n.ThroughCaller(t.Context(), &policy.CallerProxy{Address: "proxy.test:1080"}, target(t, "203.0.113.7", false)); err == nil || n.dialled != nil {
		t.Errorf("dialled %q, %v", n.dialled, err)
	}
}

func TestExplainSaysNothingOfTheHostsNetwork(t *testing.T) {
	for _, err := range []error{&net.DNSError{Server: "10.9.8.7"}, errors.New("dial 10.9.8.7")} {
		if words := Explain(err); strings.Contains(words, "10.9") {
			t.Errorf("got %q", words)
		}
	}
}
