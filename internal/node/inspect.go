package node

import (
	"time"

	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
)

// Inspection is a running sandbox as its host has it.
type Inspection struct {
	*footprint.Footprint
	Runtime snapshot.Runtime
	// Image is a digest in hex, or empty on a tier that runs none.
	Image string
}

// Inspect is for checks that are made on this machine, from outside the guest.
func (n *Node) Inspect(id string) (Inspection, error) {
	m, leave, err := n.enter(n.closing, id)
	if err != nil {
		return Inspection{}, err
	}
	defer leave()
	return Inspection{m.place, m.about.Runtime, imageDigest(m.about.Shape.Image)}, nil
}

// MissingCalls names the system calls that a sandbox has made in vain since a time. It wakes none.
func (n *Node) MissingCalls(id string, since time.Time) []string {
	if s, err := n.find(id); err == nil {
		if m := s.current(); m != nil && m.guest.Missing != nil {
			return m.guest.Missing.Since(since)
		}
	}
	return nil
}
