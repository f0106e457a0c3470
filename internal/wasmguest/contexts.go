package wasmguest

import (
	"cmp"
	"context"
	"strings"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/guest/roster"
	"github.com/caisson-sandbox/caisson/internal/wasmguest/contract"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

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

func newContext(spec wire.Context) *codeContext {
	spec.Dir = cmp.Or(spec.Dir, wire.Home)
	return &codeContext{Context: spec, turn: make(chan struct{}, 1)}
}

type contextTable struct{ roster.Contexts[*codeContext] }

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
		return w.contexts.Find(cell.Context)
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
	spec.ID = roster.NewContextID()
	return spec, w.contexts.Add(spec.ID, newContext(spec))
}

func (t *contextTable) defaultFor(language string) *codeContext {
	return t.Default(language, newContext)
}

func (t *contextTable) list() []wire.Context {
	list := []wire.Context{}
	for _, c := range t.All() {
		list = append(list, c.Context)
	}
	return list
}

// reset takes the turn from a cell that may never end, and drops the kernel.
func (t *contextTable) reset(ctx context.Context, id string, remove bool) error {
	c, err := t.Find(id)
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
	if remove {
		t.Remove(id)
	}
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
		return roster.NoContext(c.ID)
	}
	return nil
}

func (c *codeContext) endTurn() { <-c.turn }
