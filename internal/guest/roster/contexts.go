package roster

import (
	"crypto/rand"
	"fmt"
	"slices"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

const maxContexts = 64

var errFull = wire.Errorf(wire.CodeExhausted, "a sandbox has at most %d contexts: remove one first", maxContexts)

// NoContext is the error for an ID that names none.
func NoContext(id string) error { return wire.Errorf(wire.CodeNotFound, "context %q not found", id) }

// NewContextID returns one in the form of a UUID.
func NewContextID() string {
	var id [16]byte
	rand.Read(id[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// Contexts are a sandbox's interpreters, oldest first.
type Contexts[C any] struct {
	mu sync.Mutex
	// The two are in step.
	ids []string
	all []C
}

// Default returns the context of cells that name only a language, and makes it if there is none. No limit refuses that.
func (t *Contexts[C]) Default(language string, create func(wire.Context) C) C {
	t.mu.Lock()
	defer t.mu.Unlock()
	id := "default-" + language
	if i := slices.Index(t.ids, id); i >= 0 {
		return t.all[i]
	}
	created := create(wire.Context{ID: id, Language: language})
	t.ids, t.all = append(t.ids, id), append(t.all, created)
	return created
}

// CheckRoom returns the error that Add would return now.
func (t *Contexts[C]) CheckRoom() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.all) >= maxContexts {
		return errFull
	}
	return nil
}

// Add lists a context, unless there are too many.
func (t *Contexts[C]) Add(id string, added C) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.all) >= maxContexts {
		return errFull
	}
	t.ids, t.all = append(t.ids, id), append(t.all, added)
	return nil
}

// Find returns the context of an ID.
func (t *Contexts[C]) Find(id string) (none C, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.Index(t.ids, id); i >= 0 {
		return t.all[i], nil
	}
	return none, NoContext(id)
}

// Remove does nothing if the ID is not listed.
func (t *Contexts[C]) Remove(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.Index(t.ids, id); i >= 0 {
		t.ids, t.all = slices.Delete(t.ids, i, i+1), slices.Delete(t.all, i, i+1)
	}
}

// All returns a copy of the list.
func (t *Contexts[C]) All() []C {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.all)
}
