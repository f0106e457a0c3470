package policy

import "cmp"

// Marks are what the three-way rule knows of a sandbox. Each is empty, or says how it came about.
// None is ever taken back.
type Marks struct {
	Private   string `json:"private,omitempty"`
	Untrusted string `json:"untrusted,omitempty"`
}

// With adds marks, and keeps the first cause of each.
func (m Marks) With(more Marks) Marks {
	return Marks{cmp.Or(m.Private, more.Private), cmp.Or(m.Untrusted, more.Untrusted)}
}

// HoldEgress reports whether a way out would be the third thing, so that each use of one needs approval.
func (m Marks) HoldEgress() bool { return m.Private != "" && m.Untrusted != "" }

// Trusts reports whether what is read under a rule leaves a sandbox's marks alone.
func (n *Network) Trusts(rule *Rule) bool {
	return rule.Trusted || rule.ReadOnly && n.egress.TrustPackages
}
