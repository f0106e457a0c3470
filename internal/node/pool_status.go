package node

import (
	"cmp"
	"slices"
	"time"
)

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
