// Package roster holds the two lists that every agent keeps for the host: its running commands, and its interpreters'
// contexts. Each agent brings its own types. The zero values are ready, and safe for concurrent use.
package roster

import (
	"cmp"
	"slices"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// Commands are those that are running.
type Commands[C comparable] struct {
	mu      sync.Mutex
	running []command[C]
}

type command[C any] struct {
	wire.Process
	own C
}

// Add lists a command.
func (t *Commands[C]) Add(shown wire.Process, own C) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = append(t.running, command[C]{shown, own})
}

// Remove does nothing if the command is not listed.
func (t *Commands[C]) Remove(own C) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = slices.DeleteFunc(t.running, func(c command[C]) bool { return c.own == own })
}

// Find goes by the PID, and without one by the tag.
func (t *Commands[C]) Find(selector wire.Selector) (none C, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.running {
		if c.PID == selector.PID || selector.PID == 0 && selector.Tag != "" && c.Command.Tag == selector.Tag {
			return c.own, nil
		}
	}
	if selector.Tag != "" {
		return none, wire.Errorf(wire.CodeNotFound, "process with tag %q not found", selector.Tag)
	}
	return none, wire.Errorf(wire.CodeNotFound, "process with pid %d not found", selector.PID)
}

// List is in the order of the PIDs.
func (t *Commands[C]) List() []wire.Process {
	t.mu.Lock()
	defer t.mu.Unlock()
	list := make([]wire.Process, len(t.running))
	for i, c := range t.running {
		list[i] = c.Process
	}
	slices.SortFunc(list, func(a, b wire.Process) int { return cmp.Compare(a.PID, b.PID) })
	return list
}
