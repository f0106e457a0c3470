package node

import (
	"slices"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Capabilities says which snapshots a node can restore.
type Capabilities struct {
	Tiers map[string]TierCapabilities `json:"tiers"`
}

// TierCapabilities are those of one tier. A node knows those of microVMs only once it has prepared the tier.
type TierCapabilities struct {
	CPUFeatures []string `json:"cpuFeatures,omitempty"`
	// Runtime is the fingerprint of the installed one.
	Runtime string `json:"runtime,omitempty"`
}

// Capabilities leaves out the tiers whose programs are missing or refused. It reads a small file for each.
func (n *Node) Capabilities() Capabilities {
	all := Capabilities{Tiers: map[string]TierCapabilities{}}
	for tier, driver := range n.drivers {
		if programs, _ := driver.Programs(); len(programs) == 0 {
			all.Tiers[tier] = TierCapabilities{}
		} else if installed, _, err := n.installedRuntime(tier); err == nil {
			all.Tiers[tier] = TierCapabilities{driver.CPUFeatures(), fingerprint(tier, installed)}
		}
	}
	return all
}

// Fingerprints returns those of the runtimes, for archive.Catalogue.Vouch.
func (c Capabilities) Fingerprints() (fingerprints []string) {
	for _, tier := range c.Tiers {
		if tier.Runtime != "" {
			fingerprints = append(fingerprints, tier.Runtime)
		}
	}
	return fingerprints
}

// Needs is what a snapshot asks of a node. Its JSON is what the archive keeps about it.
type Needs struct {
	Tier           string   `json:"tier"`
	CPUFeatures    []string `json:"cpuFeatures,omitempty"`
	RuntimeVersion string   `json:"runtimeVersion"`
	RuntimeDigest  string   `json:"runtimeDigest"`
	FilesOnly      bool     `json:"filesOnly,omitempty"`
}

func (d description) needs() Needs {
	return Needs{d.Shape.Tier, d.CPUFeatures, d.Runtime.Version, d.Runtime.Digest, d.FilesOnly}
}

// RunsOn reports whether a node can restore at least its files.
func (needs Needs) RunsOn(node Capabilities) bool {
	_, ok := node.Tiers[needs.Tier]
	return ok
}

// RestoresOn reports whether a node can restore all that was saved, under a policy's rules for runtimes.
func (needs Needs) RestoresOn(node Capabilities, allowed policy.Runtimes) bool {
	return needs.RunsOn(node) && (needs.FilesOnly || needs.obstacle(node.Tiers[needs.Tier].CPUFeatures, allowed) == "")
}

// obstacle says why its memory cannot be restored on CPUs with those features, or returns "".
func (needs Needs) obstacle(features []string, allowed policy.Runtimes) string {
	if err := allowed.Check(needs.Tier, needs.RuntimeVersion, needs.RuntimeDigest); err != nil {
		return "its memory needs the runtime that saved it, and " + err.Error()
	}
	for _, feature := range needs.CPUFeatures {
		if !slices.Contains(features, feature) {
			return "its memory needs the CPU feature " + feature + ", which this machine lacks"
		}
	}
	return ""
}
