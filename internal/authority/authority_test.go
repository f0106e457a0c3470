package authority

import (
	"bytes"
	"crypto/x509"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

func TestALeafIsGoodForItsHostAlone(t *testing.T) {
	encoded, err := Generate()
	must(t, err)
	a, err := Parse(encoded)
	must(t, err)
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(a.Certificate()) || bytes.Contains(a.Certificate(), []byte("PRIVATE")) {
		t.Fatalf("a guest is given %s", a.Certificate())
	}
	if _, err := Parse(a.Certificate()); err == nil {
		t.Error("an authority without its key was read")
	}
	for _, name := range []string{"a.test", "192.0.2.1", "2001:db8::1", strings.Repeat("long.", 20) + "test"} {
		host, err := netaddr.ParseHost(name)
		must(t, err)
		issued, err := a.Issue(host)
		must(t, err)
		leaf := issued.Leaf
		_, err = leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name})
		must(t, err)
		if leaf.VerifyHostname("b.a.test") == nil || leaf.IsCA || len(leaf.SubjectKeyId) == 0 || len(leaf.AuthorityKeyId) == 0 {
			t.Errorf("the leaf for %s is too wide, or lacks what strict clients demand", name)
		}
		if again, _ := a.Issue(host); again != issued {
			t.Errorf("the leaf for %s was not kept", name)
		}
	}
}
