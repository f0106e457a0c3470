package node

import "slices"

// state is where a machine is in its life.
type state int

const (
	// unused has run nothing of any caller's.
	unused state = iota
	// running belongs to one sandbox. Nothing leads back from it.
	running
	// suspending has been saved, and ends here without its sandbox ending.
	suspending
	ended
)

var transitions = map[state][]state{
	unused:     {running, suspending, ended},
	running:    {suspending, ended},
	suspending: {},
	ended:      {},
}

// become is the one guard that every change of state passes. Of callers that
// race, one is told true, and does the work of that change.
func (s *state) become(next state) bool {
	allowed := slices.Contains(transitions[*s], next)
	if allowed {
		*s = next
	}
	return allowed
}
