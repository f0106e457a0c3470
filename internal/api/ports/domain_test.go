package ports

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var boxes = Domain{"boxes.test", "8443"}

func TestEverySpellingOfAHostFindsItsPort(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := target{rapid.StringMatching(`[a-z0-9]{1,57}`).Draw(t, "id"), rapid.Uint16Min(1).Draw(t, "port")}
		host := fmt.Sprintf("%d-%s.boxes.test%s", want.port, want.sandbox, rapid.SampledFrom([]string{"", ".", ":80", ".:1"}).Draw(t, "end"))
		if rapid.Bool().Draw(t, "capitals") {
			host = strings.ToUpper(host)
		}
		if got, isSandbox, err := boxes.match(host); got != want || !isSandbox || err != nil {
			t.Fatalf("%s gave %v, %v, %v", host, got, isSandbox, err)
		}
	})
}

func TestAMisspeltHostIsStillKeptFromTheAPI(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		host := rapid.StringMatching(`([a-z]\.)?[0-9]{1,6}-[a-z0-9_-]{0,4}\.boxes\.test`).Draw(t, "host")
		got, isSandbox, err := boxes.match(host)
		if !isSandbox || err == nil && (got.port == 0 || got.sandbox == "" || host != fmt.Sprintf("%d-%s.boxes.test", got.port, got.sandbox)) {
			t.Fatalf("%s gave %v, %v, %v", host, got, isSandbox, err)
		}
	})
}

func TestOtherHostsAreTheAPIs(t *testing.T) {
	for _, host := range []string{"", "boxes.test", "api.boxes.test", "127.0.0.1:7766", "[::1]:7766", "80-a.other.test", "80-a.myboxes.test", "80-a"} {
		if _, isSandbox, _ := boxes.match(host); isSandbox {
			t.Errorf("%q was taken for a sandbox's", host)
		}
	}
}

func TestADomainIsANameAndPerhapsAPort(t *testing.T) {
	for text, valid := range map[string]bool{
		"localhost:7766": true, "Boxes.Example.net": true,
		"": false, "10.0.0.1": false, "https://a.test": false, "a.test:": false, "a.test:0": false, "*.a.test": false, "a..test": false,
	} {
		if domain, err := ParseDomain(text); (err == nil) != valid || valid && domain.String() != strings.ToLower(text) {
			t.Errorf("%q gave %v, %v", text, domain, err)
		}
	}
}
