package wasmguest

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/wasmguest/contract"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const maxContexts = 64

// codeContext is one interpreter. Its kernel starts with its first cell, and again after it dies.
type codeContext struct {
	wire.Context
	// turn is held by the one call that uses the kernel.
	turn chan struct{}

	mu      sync.Mutex // guards the fields below; changing them needs the turn too
	kernel  *kernel
	removed bool
	// cells counts those since the last restart.
	cells int
}

type contextTable struct {
	mu  sync.Mutex
	all []*codeContext
}

// language returns the name of the interpreter that runs a language's cells.
func (w *worker) language(asked string) (string, error) {
	name := interpreterNamed(strings.ToLower(cmp.Or(asked, contract.Python)))
	switch {
	case name == contract.Python && !w.hasInterpreter(name):
		return "", wire.Errorf(wire.CodeUnsupported, "the tier wasm has no Python on this server: use the language javascript, "+
			"or name a WASI build of CPython in tiers.wasm.interpreters.python of the policy")
	case !w.hasInterpreter(name):
		return "", wire.Errorf(wire.CodeUnsupported, "the tier wasm has no language %.64q: this server has %s", asked, w.interpreterNames())
	case !hasKernel(name) && w.config.Interpreters[name].Cell == nil:
		return "", wire.Errorf(wire.CodeUnsupported, "%s runs only commands: set tiers.wasm.interpreters.%[1]s.cell in the policy", name)
	}
	return name, nil
}

func (w *worker) addDefaultContexts() {
	for _, language := range []string{contract.Python, contract.JavaScript} {
		if w.hasInterpreter(language) {
			w.contexts.defaultFor(language)
		}
	}
}

func (w *worker) contextOf(cell wire.Cell) (*codeContext, error) {
	if cell.Context != "" {
		return w.contexts.find(cell.Context)
	}
	language, err := w.language(cell.Language)
	if err != nil {
		return nil, err
	}
	return w.contexts.defaultFor(language), nil
}

func (w *worker) createContext(spec wire.Context) (_ wire.Context, err error) {
	if spec.Language, err = w.language(spec.Language); err != nil {
		return spec, err
	}
	spec.Dir = resolve(spec.Dir)
	if err := w.withPath(wire.Path{Path: spec.Dir}, w.disk.MkdirAll); err != nil {
		return spec, err
	}
	var id [16]byte
	rand.Read(id[:])
	spec.ID = fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	w.contexts.mu.Lock()
	defer w.contexts.mu.Unlock()
	if len(w.contexts.all) >= maxContexts {
		return spec, wire.Errorf(wire.CodeExhausted, "a sandbox has at most %d contexts: remove one first", maxContexts)
	}
	w.contexts.addLocked(spec)
	return spec, nil
}

func (t *contextTable) addLocked(spec wire.Context) *codeContext {
	c := &codeContext{Context: spec, turn: make(chan struct{}, 1)}
	t.all = append(t.all, c)
	return c
}

func (t *contextTable) findLocked(id string) *codeContext {
	if i := slices.IndexFunc(t.all, func(c *codeContext) bool { return c.ID == id }); i >= 0 {
		return t.all[i]
	}
	return nil
}

func (t *contextTable) defaultFor(language string) *codeContext {
	t.mu.Lock()
	defer t.mu.Unlock()
	id := "default-" + language
	if c := t.findLocked(id); c != nil {
		return c
	}
	return t.addLocked(wire.Context{ID: id, Language: language, Dir: wire.Home})
}

func (t *contextTable) find(id string) (*codeContext, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.findLocked(id); c != nil {
		return c, nil
	}
	return nil, errNoContext(id)
}

func errNoContext(id string) error { return wire.Errorf(wire.CodeNotFound, "context %q not found", id) }

func (t *contextTable) list() []wire.Context {
	t.mu.Lock()
	defer t.mu.Unlock()
	list := []wire.Context{}
	for _, c := range t.all {
		list = append(list, c.Context)
	}
	return list
}

// reset takes the turn from a cell that may never end, and drops the kernel.
func (t *contextTable) reset(ctx context.Context, id string, remove bool) error {
	c, err := t.find(id)
	if err != nil {
		return err
	}
	c.stopKernel()
	if err := c.takeTurn(ctx); err != nil {
		return err
	}
	defer c.endTurn()
	c.stopKernel()
	c.mu.Lock()
	c.kernel, c.cells, c.removed = nil, 0, remove
	c.mu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.all = slices.DeleteFunc(t.all, func(other *codeContext) bool { return remove && other == c })
	return nil
}

func (c *codeContext) stopKernel() {
	c.mu.Lock()
	k := c.kernel
	c.mu.Unlock()
	if k != nil {
		k.process.kill(byKill)
	}
}

func (c *codeContext) setKernel(k *kernel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kernel = k
}

func (c *codeContext) takeTurn(ctx context.Context) error {
	select {
	case c.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	if c.removed {
		c.endTurn()
		return errNoContext(c.ID)
	}
	return nil
}

func (c *codeContext) endTurn() { <-c.turn }
