package node

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

// Stats is a node's load.
type Stats struct {
	// Running counts those that hibernate too.
	Running     int `json:"running"`
	Hibernating int `json:"hibernating"`
	Capacity    int `json:"capacity"`
	Queued      int `json:"queued"`
	Pooled      int `json:"pooled"`
	// Warm says whether every pool that Prewarm asked for is full, and Ready
	// whether each has been. A pool that load has drained is no reason to get none.
	Ready      bool  `json:"ready"`
	Warm       bool  `json:"warm"`
	PoolHits   int64 `json:"poolHits"`
	PoolMisses int64 `json:"poolMisses"`
}

// Stats returns the node's load.
func (n *Node) Stats() Stats {
	stats := Stats{
		Capacity: n.config.MaxSandboxes, Queued: n.room.waiting() + n.starts.waiting(), Ready: true, Warm: true,
		PoolHits: n.poolHits.Load(), PoolMisses: n.poolMisses.Load(),
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	stats.Running = len(n.sandboxes)
	for _, s := range n.sandboxes {
		if s.current() == nil {
			stats.Hibernating++
		}
	}
	for _, p := range n.pools {
		stats.Pooled += len(p.ready)
		if p.pinned {
			full := p.source != nil && len(p.ready) >= p.size
			// Under load from the start, serving callers counts as well.
			p.warmed = p.warmed || full || p.source != nil && !p.lastUsed.IsZero()
			stats.Warm, stats.Ready = stats.Warm && full, stats.Ready && p.warmed
		}
	}
	return stats
}

// Usage is what a sandbox costs the host.
type Usage struct {
	// Memory is all that its cgroup is charged for, the page cache included.
	Memory  int64         `json:"memoryBytes"`
	CPUTime time.Duration `json:"cpuNanoseconds"`
}

// Usage measures a sandbox from outside.
func (n *Node) Usage(id string) (usage Usage, err error) {
	s, err := n.find(id)
	if err != nil {
		return usage, err
	}
	m := s.current()
	if m == nil {
		return usage, nil // it hibernates
	}
	if m.driver.Abilities().Remote {
		return usage, lacks(m.about.Shape.Tier, "measure a sandbox from outside")
	}
	if group := m.place.Cgroup; !group.Has(cgroup.Memory) || !group.Has(cgroup.CPUAcct) {
		return usage, fault.New(fault.Unsupported, "this server has no cgroups to measure with")
	}
	if usage.Memory, err = m.place.Cgroup.MemoryCharged(); err == nil {
		usage.CPUTime, err = m.place.Cgroup.CPUTime()
	}
	if err != nil {
		return usage, fmt.Errorf("measuring %s: %w", id, err)
	}
	return usage, nil
}

// PoolStatus is the state of one shape's pool.
type PoolStatus struct {
	Template string `json:"template"`
	BuiltIn  bool   `json:"builtIn"`
	// Version tells apart named templates of one name.
	Version string `json:"version,omitempty"`
	// Profile is that of its first caller.
	Profile string `json:"profile"`
	Tier    string `json:"tier"`
	Ready   int    `json:"ready"`
	Size    int    `json:"size"`
	// Pinned is a pool that is kept however long it goes unused.
	Pinned bool `json:"pinned"`
	// Preparing is set while its template is built or its warm snapshot taken, and Failed if that has not worked.
	Preparing bool      `json:"preparing"`
	Failed    bool      `json:"failed"`
	LastUsed  time.Time `json:"lastUsed,omitzero"`
}

// Pools returns them in the order of their templates' names.
func (n *Node) Pools() []PoolStatus {
	n.mu.Lock()
	defer n.mu.Unlock()
	all := make([]PoolStatus, 0, len(n.pools))
	for _, p := range n.pools {
		all = append(all, PoolStatus{
			Template: p.template.Name, Version: p.template.Version, BuiltIn: p.template.Image.Path == "", Profile: p.profile.Name, Tier: p.profile.Tier,
			Ready: len(p.ready), Size: p.size, Pinned: p.pinned, LastUsed: p.lastUsed.UTC(),
			Preparing: p.preparing != nil, Failed: p.source == nil && p.preparing == nil && !p.retryAt.IsZero(),
		})
	}
	slices.SortFunc(all, func(a, b PoolStatus) int {
		return cmp.Or(cmp.Compare(a.Template, b.Template), cmp.Compare(a.Profile, b.Profile), cmp.Compare(a.Tier, b.Tier))
	})
	return all
}
