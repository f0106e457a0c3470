package wasmguest

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"

	"github.com/tetratelabs/wazero"

	"github.com/caisson-sandbox/caisson/internal/wasmguest/contract"
	"github.com/caisson-sandbox/caisson/internal/wasmguest/meter"
)

// maxLoaded is how many modules stay loaded, if they are not in use.
const maxLoaded = 32

// moduleKey names an interpreter, or else one version of a file.
type moduleKey struct {
	interpreter  string
	ino, version uint64
}

// module is ready to run any number of times.
type module struct {
	wazero.CompiledModule
	byGo bool
	// cost is its share of the sandbox's memory.
	cost int64
	// These are guarded by the table's lock.
	users    int
	lastUsed uint64
}

type moduleTable struct {
	host   *host
	memory *budget
	// turn is held by the one load that is under way, and guards the two below.
	turn   chan struct{}
	store  codeStore
	engine wazero.Runtime

	mu     sync.Mutex // guards the fields below
	loaded map[moduleKey]*module
	uses   uint64
}

// acquire loads a module unless that has been done. A load goes on if ctx ends, for the next try.
func (t *moduleTable) acquire(ctx context.Context, key moduleKey, read func() ([]byte, error)) (*module, error) {
	if m := t.use(key); m != nil {
		return m, nil
	}
	select {
	case t.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	type outcome struct {
		*module
		err error
	}
	done := make(chan outcome)
	go func() {
		o := outcome{module: t.use(key)}
		if o.module == nil {
			o.module, o.err = t.load(key, read)
		}
		<-t.turn
		select {
		case done <- o:
		case <-ctx.Done():
			t.release(o.module)
		}
	}()
	select {
	case o := <-done:
		return o.module, o.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (t *moduleTable) use(key moduleKey) *module {
	t.mu.Lock()
	defer t.mu.Unlock()
	m := t.loaded[key]
	if m != nil {
		m.users++
	}
	return m
}

func (t *moduleTable) release(m *module) {
	if m != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.uses++
		m.users, m.lastUsed = m.users-1, t.uses
	}
}

// unloadOne drops the idle module that was used longest ago, if more than keep are loaded.
func (t *moduleTable) unloadOne(keep int) bool {
	t.mu.Lock()
	var oldest *module
	var itsKey moduleKey
	for key, m := range t.loaded {
		if len(t.loaded) > keep && m.users == 0 && (oldest == nil || m.lastUsed < oldest.lastUsed) {
			oldest, itsKey = m, key
		}
	}
	delete(t.loaded, itsKey)
	t.mu.Unlock()
	if oldest == nil {
		return false
	}
	cost := oldest.cost
	_ = oldest.Close(context.Background()) // it cannot fail
	debug.FreeOSMemory()                   // a finaliser unmaps the code
	t.memory.give(cost)
	return true
}

func (t *moduleTable) load(key moduleKey, read func() ([]byte, error)) (*module, error) {
	if t.engine == nil {
		engine, err := newEngine(&t.store)
		if err == nil {
			err = errors.Join(addWASI(engine), addQuickJSImports(engine))
		}
		if err != nil {
			return nil, err
		}
		t.engine = engine
	}
	original, err := read()
	if err != nil {
		return nil, err
	}
	metered, err := meter.Rewrite(original)
	if err != nil {
		return nil, err
	}
	m, err := t.link(metered, false)
	if errors.Is(err, errUnusableCode) {
		m, err = t.link(metered, true)
	}
	if err != nil {
		return nil, err
	}
	if m.cost > 16<<20 {
		go debug.FreeOSMemory() // the copies of it would wait for a collection that may never come
	}
	t.unloadOne(maxLoaded)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.loaded[key] = m
	return m, nil
}

// link decodes the module only when the compiler has done so within its own limits.
func (t *moduleTable) link(metered meter.Module, afresh bool) (*module, error) {
	file, err := t.host.ask(contract.Request{Compile: int64(len(metered.Binary)), Afresh: afresh}, metered.Binary)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	code, err := whole(file)
	if err != nil {
		return nil, err
	}
	m := &module{byGo: metered.ByGo, cost: int64(len(metered.Binary)) + code.Size(), users: 1}
	if !t.memory.take(m.cost) {
		return nil, errNoMemory
	}
	t.store.from = code
	if m.CompiledModule, err = t.engine.CompileModule(context.Background(), metered.Binary); err != nil {
		t.memory.give(m.cost)
		return nil, fmt.Errorf("%w: %w", errUnusableCode, err)
	}
	return m, nil
}
