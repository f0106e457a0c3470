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
}

// Capabilities leaves out the tiers whose programs are missing or refused. It reads a small file for each.
func (n *Node) Capabilities() Capabilities {
	all := Capabilities{Tiers: map[string]TierCapabilities{}}
	for tier, driver := range n.drivers {
		if programs, _ := driver.Programs(); len(programs) == 0 {
			all.Tiers[tier] = TierCapabilities{}
		} else if _, _, err := n.installedRuntime(tier); err == nil {
			all.Tiers[tier] = TierCapabilities{driver.CPUFeatures()}
		}
	}
	return all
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
