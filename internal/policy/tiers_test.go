package policy

import (
	"strings"
	"testing"
)

func TestB1AWeakerTierIsUsedOnlyWhereItIsNamed(t *testing.T) {
	const builtIn, refused = "version: 1", ""
	for _, c := range []struct {
		source  string
		request Request
		want    string
	}{
		{builtIn, Request{}, GVisor},
		{builtIn, Request{Tier: MicroVM}, MicroVM},
		{builtIn, Request{Tier: Wasm, OneShot: true}, Wasm},
		{builtIn, Request{Tier: Container}, refused},
		{builtIn, Request{Tier: Container, Operator: true}, Container},
		{builtIn, Request{Profile: Hostile}, MicroVM},
		{builtIn, Request{Profile: Hostile, Tier: GVisor, Operator: true}, refused},
		{withProfile("tiers: [container]"), Request{Profile: "p", Tier: Container}, Container},
		{withProfile("tiers: []"), Request{Profile: "p", Tier: Wasm, Operator: true}, refused},
		{withProfile("tier: microvm"), Request{Profile: "p", Tier: Wasm}, refused},
		{withProfile("tiers: [gvisor]", "tier: microvm"), Request{Profile: "p", Tier: GVisor}, GVisor},
	} {
		got, err := parse(t, c.source).Resolve(c.request)
		if got.Tier != c.want || c.want == refused && !strings.Contains(err.Error(), ".tiers in the policy") {
			t.Errorf("%q with %+v gave %q and %v, want %q", c.source, c.request, got.Tier, err, c.want)
		}
	}
}

func TestASandboxKeepsItsTierOrDoesNotGoOn(t *testing.T) {
	allowing := parse(t, withProfile("tiers: [container]"))
	given := resolve(t, allowing, Request{Profile: "p", Tier: Container})
	if copied, err := allowing.ResolveCopy(Request{}, given); err != nil || copied.Tier != Container {
		t.Errorf("a copy got %q and %v", copied.Tier, err)
	}
	if _, err := allowing.ResolveCopy(Request{Tier: GVisor}, given); err == nil {
		t.Error("a copy changed its tier")
	}
	if parse(t, withProfile("tiers: []")).Permits(given) == nil {
		t.Error("a tier that was withdrawn may resume")
	}
}
