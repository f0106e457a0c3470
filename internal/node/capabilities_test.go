package node

import (
	"testing"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

func TestMemoryNeedsItsCPUFeaturesAndASafeRuntime(t *testing.T) {
	node := Capabilities{Tiers: map[string]TierCapabilities{testTier: {CPUFeatures: []string{"avx", "sse"}}, policy.GVisor: {}}}
	for _, c := range []struct {
		needs          Needs
		runs, restores bool
	}{
		{Needs{Tier: testTier, CPUFeatures: []string{"sse"}}, true, true},
		{Needs{Tier: testTier, CPUFeatures: []string{"sse", "amx"}}, true, false},
		{Needs{Tier: policy.GVisor, RuntimeVersion: "v0.0.0-20200101000000-000000000000"}, true, false},
		{Needs{Tier: policy.MicroVM}, false, false},
	} {
		runs := c.needs.RunsOn(node)
		if restores := runs && c.needs.obstacle(node.Tiers[c.needs.Tier].CPUFeatures, policy.Runtimes{}) == ""; runs != c.runs || restores != c.restores {
			t.Errorf("%+v: it runs: %t, and restores: %t", c.needs, runs, restores)
		}
	}
}
