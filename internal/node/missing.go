package node

import "time"

// MissingCalls names the system calls that a sandbox has made in vain since a time. It wakes none.
func (n *Node) MissingCalls(id string, since time.Time) []string {
	if s, err := n.find(id); err == nil {
		if m := s.current(); m != nil && m.guest.Missing != nil {
			return m.guest.Missing.Since(since)
		}
	}
	return nil
}
