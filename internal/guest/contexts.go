package guest

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/guest/roster"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

var (
	languageAliases = map[string]string{"": "python", "python3": "python", "js": "javascript", "ts": "typescript", "sh": "bash"}
	scriptCommand   = []string{"python3", wire.PythonRunner, "--script"}
)

// codeContext is one interpreter. Its kernel starts when first needed, and
// again after it dies. The default ones have no Dir of their own.
type codeContext struct {
	wire.Context
	// turn is held by the one call that uses the kernel.
	turn chan struct{}
	// wanted is signalled by a call that waits for its turn.
	wanted chan struct{}

	mu      sync.Mutex // guards the fields below; changing kernel needs the turn too
	kernel  *kernel
	used    bool
	removed bool
}

func newContext(spec wire.Context) *codeContext {
	return &codeContext{Context: spec, turn: make(chan struct{}, 1), wanted: make(chan struct{})}
}

type contextTable struct{ roster.Contexts[*codeContext] }

func canonicalLanguage(name string) (string, error) {
	language := strings.ToLower(name)
	language = cmp.Or(languageAliases[language], language)
	if kernelCommands[language] == nil {
		return "", wire.Errorf(wire.CodeInvalid, "language %q is not supported: use python, javascript, typescript or bash", name)
	}
	return language, nil
}

// addDefaults lists the contexts that E2B's clients expect from the start.
func (t *contextTable) addDefaults() {
	t.defaultFor("python")
	t.defaultFor("javascript")
}

func (t *contextTable) defaultFor(language string) *codeContext {
	return t.Default(language, newContext)
}

func (t *contextTable) list(defaultDir string) []wire.Context {
	list := []wire.Context{}
	for _, c := range t.All() {
		list = append(list, wire.Context{ID: c.ID, Language: c.Language, Dir: cmp.Or(c.Dir, defaultDir)})
	}
	return list
}

func (t *contextTable) setupKernels(env map[string]string) {
	for _, c := range t.All() {
		if k := c.current(); k != nil {
			_ = k.send("setup", map[string]any{"env": env}) // a dead kernel's successor starts with env
		}
	}
}

// takeKernelFor gives up the default Python kernel if it is warm and unused,
// and l would only start another.
func (t *contextTable) takeKernelFor(l launch) *kernel {
	if len(l.argv) <= len(scriptCommand) || !slices.Equal(l.argv[:len(scriptCommand)], scriptCommand) || checkDir(l.dir) != nil {
		return nil
	}
	// Python reads these only as it starts.
	for name := range l.env {
		if name == "PYTHONPATH" || name == "PYTHONHASHSEED" || strings.HasPrefix(name, "LD_") {
			return nil
		}
	}
	c := t.defaultFor("python")
	select {
	case c.turn <- struct{}{}:
		defer c.endTurn()
	default:
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	k := c.kernel
	if k == nil || c.used || k.hasExited() || k.uid != 0 && k.uid != l.as.uid {
		return nil
	}
	c.kernel = nil
	k.job.forgive()
	return k
}

func (c *codeContext) current() *kernel {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.kernel
}

func (c *codeContext) setKernel(k *kernel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kernel = k
}

func (c *codeContext) endTurn() { <-c.turn }

// stopKernel needs the turn.
func (c *codeContext) stopKernel() wire.Exit {
	k := c.current()
	if k == nil {
		return wire.Exit{}
	}
	c.setKernel(nil)
	return k.stop()
}

// seize takes the turn from a cell that may never end, and stops the kernel.
func (t *contextTable) seize(ctx context.Context, id string) (*codeContext, error) {
	c, err := t.Find(id)
	if err != nil {
		return nil, err
	}
	if k := c.current(); k != nil {
		k.job.kill()
	}
	if err := c.takeTurn(ctx); err != nil {
		return nil, err
	}
	c.stopKernel()
	return c, nil
}

// ensureKernel needs the turn.
func (a *agent) ensureKernel(ctx context.Context, c *codeContext) (*kernel, error) {
	if k := c.current(); k != nil {
		return k, nil
	}
	k, err := a.startKernel(ctx, c.Context)
	c.setKernel(k)
	return k, err
}

func (a *agent) createContext(ctx context.Context, spec wire.Context) (_ wire.Context, err error) {
	if spec.Language, err = canonicalLanguage(spec.Language); err != nil {
		return spec, err
	}
	err = a.withPath(wire.Path{Path: cmp.Or(spec.Dir, a.contextDir())}, func(as account, dir string) error {
		spec.Dir = dir
		return makeDirs(dir, as)
	})
	if err != nil {
		return spec, err
	}
	if err := a.contexts.CheckRoom(); err != nil {
		return spec, err
	}
	spec.ID = roster.NewContextID()
	k, err := a.startKernel(ctx, spec)
	if err != nil {
		return spec, err
	}
	c := newContext(spec)
	c.setKernel(k)
	if err = a.contexts.Add(spec.ID, c); err != nil {
		k.stop() // other calls have taken the room meanwhile
	}
	return spec, err
}

func (a *agent) restartContext(ctx context.Context, id string) error {
	c, err := a.contexts.seize(ctx, id)
	if err != nil {
		return err
	}
	defer c.endTurn()
	_, err = a.ensureKernel(ctx, c)
	return err
}

func (a *agent) removeContext(ctx context.Context, id string) error {
	c, err := a.contexts.seize(ctx, id)
	if err != nil {
		return err
	}
	defer c.endTurn()
	c.mu.Lock()
	c.removed = true
	c.mu.Unlock()
	a.contexts.Remove(id)
	return nil
}
