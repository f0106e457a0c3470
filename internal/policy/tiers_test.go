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

func TestATierThatOnlyAnOperatorMayPickIsMarkedAndMayResume(t *testing.T) {
	p := Default()
	given := resolve(t, p, Request{Tier: Container, Operator: true})
	if err := p.Permits(given); err != nil || !given.ByOperator {
		t.Errorf("got %v, and the mark is %v", err, given.ByOperator)
	}
	if resolve(t, p, Request{Tier: Wasm, Operator: true}).ByOperator {
		t.Error("a tier that any caller may pick was marked")
	}
}

func TestASnapshotDoesNotWeakenTheProfileThatACallerNames(t *testing.T) {
	p := parse(t, withProfile("tier: microvm", "tiers: [gvisor]"))
	onGVisor, onMicroVM := resolve(t, p, Request{}), resolve(t, p, Request{Profile: "p"})
	if copied, err := p.ResolveCopy(Request{Profile: "p"}, onGVisor); err == nil {
		t.Errorf("a profile of microVMs gave %s unasked", copied.Tier)
	}
	if _, err := p.ResolveCopy(Request{Profile: "p", Tier: GVisor}, onGVisor); err != nil {
		t.Error(err)
	}
	if copied, err := p.ResolveCopy(Request{Profile: Standard}, onMicroVM); err != nil || copied.Tier != MicroVM {
		t.Errorf("a stronger tier became %q, with %v", copied.Tier, err)
	}
}
