package wasmguest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/experimental/sysfs"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"github.com/tetratelabs/wazero/sys"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wasmguest/contract"
	"github.com/caisson-sandbox/caisson/internal/wasmguest/meter"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// The statuses of a shell, and that of other runtimes for a trap.
const (
	statusUnusable = 126
	statusNotFound = 127
	statusTrapped  = 134
)

// maxVariables is low because wazero copies them all for each that is added.
const maxVariables = 1024

// killed is the cause of a process's context.
type killed wire.Exit

func (killed) Error() string { return "it was killed" }

var (
	byKill    = killed{Code: -1, Signal: int(unix.SIGKILL)}
	byTimeout = killed{Code: -1, Signal: int(unix.SIGKILL), Limit: wire.LimitTime}
)

// processKey finds the process in the context that host functions get.
type processKey struct{}

// process is one run of a module, on one goroutine.
type process struct {
	worker *worker
	pid    int
	argv   []string
	env    map[string]string
	dir    string
	stdin  *inlet
	output func(kind wire.Kind, data []byte)
	// kernel is set if it runs cells.
	kernel *kernel
	ctx    context.Context
	kill   context.CancelCauseFunc

	// The rest belongs to its goroutine.
	clock clock
	// limit is the last that it ran into.
	limit wire.Limit
	// diskFull says why the current call fails, for which wazero has no errno.
	diskFull bool
	quickJS  *quickJS
}

// newProcess takes a place among the sandbox's processes, which run gives back.
func (w *worker) newProcess(argv []string, env map[string]string, dir string) (*process, error) {
	if !w.isDir(dir) {
		return nil, wire.Errorf(wire.CodeInvalid, "cwd %q does not exist, or is not a directory", dir)
	}
	p := &process{
		worker: w, argv: argv, dir: dir, stdin: newInlet(),
		env: map[string]string{"PATH": defaultPath, "HOME": wire.Home, "USER": wire.DefaultUser, "LOGNAME": wire.DefaultUser},
	}
	maps.Copy(p.env, w.config.Interpreters[interpreterNamed(argv[0])].Env)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.processes >= w.maxProcesses {
		return nil, wire.Errorf(wire.CodeExhausted, "the sandbox is at its limit of processes: kill some, or raise limits.processes")
	}
	maps.Copy(p.env, w.env)
	if maps.Copy(p.env, env); len(p.env) > maxVariables {
		return nil, wire.Errorf(wire.CodeInvalid, "a program of the tier wasm has at most %d environment variables", maxVariables)
	}
	w.processes++
	w.lastPID++
	p.pid, p.clock, p.env["PWD"] = w.lastPID, newClock(w.deterministic), dir
	p.ctx, p.kill = context.WithCancelCause(context.Background())
	p.stdin.owner = p
	return p, nil
}

// run returns when the process has ended and holds nothing.
func (p *process) run() wire.Exit {
	defer func() {
		p.kill(nil)
		p.stdin.close()
		p.worker.mu.Lock()
		defer p.worker.mu.Unlock()
		p.worker.processes--
	}()
	status := statusUnusable
	m, err := p.load()
	if err == nil {
		status, err = p.instantiate(m)
		p.worker.modules.release(m)
	}
	exit := wire.Exit{Code: status}
	if cause, ok := errors.AsType[killed](context.Cause(p.ctx)); ok && err != nil {
		return wire.Exit(cause)
	}
	switch ended, ok := errors.AsType[*sys.ExitError](err); {
	case err == nil:
		return wire.Exit{}
	case ok:
		exit.Code, err = int(ended.ExitCode()&0xff), nil
	case errors.Is(err, errNotFound):
		exit.Code = statusNotFound
	case errors.Is(err, errNoMemory):
		p.limit = wire.LimitMemory
	}
	if err != nil {
		go debug.FreeOSMemory() // it may have overflowed a stack, which is in Go's heap
		p.output(wire.KindStderr, fmt.Appendf(nil, "%s: %v\n", p.argv[0], err))
	}
	if exit.Code != 0 {
		exit.Limit = p.limit
	}
	return exit
}

// instantiate runs the module to its end. The status is that of an error that has none of its own.
func (p *process) instantiate(m *module) (status int, err error) {
	isJavaScript := interpreterNamed(p.argv[0]) == contract.JavaScript
	if !isJavaScript {
		if err := checkCommand(m); err != nil {
			return statusUnusable, err
		}
	}
	memory := &linearMemory{owner: p}
	defer memory.release()
	defer func() {
		// wazero recovers from what happens in a call, but not from what precedes it.
		if cause := recover(); cause != nil {
			var isError bool
			if err, isError = cause.(error); !isError {
				err = fmt.Errorf("%v", cause)
			}
			status = statusUnusable
		}
	}()
	ctx := experimental.WithMemoryAllocator(context.WithValue(context.Background(), processKey{}, p), memory)
	instance, err := p.worker.modules.engine.InstantiateModule(ctx, m.CompiledModule, p.configuration(m))
	if err != nil {
		return statusUnusable, err
	}
	defer instance.Close(ctx)
	stop := instance.ExportedGlobal(meter.StopGlobal).(api.MutableGlobal)
	defer context.AfterFunc(p.ctx, func() { stop.Set(1) })()

	for _, name := range []string{meter.StartFunction, "_start"} {
		if function := instance.ExportedFunction(name); function != nil && err == nil {
			_, err = function.Call(ctx)
		}
	}
	if isJavaScript && err == nil {
		err = runJavaScript(ctx, p, instance)
	}
	return statusTrapped, err
}

func checkCommand(m *module) error {
	for _, function := range m.ImportedFunctions() {
		if from, name, _ := function.Import(); from != wasi_snapshot_preview1.ModuleName {
			return fmt.Errorf("it imports %.64q from %.64q, and only WASI preview 1 is provided", name, from)
		}
	}
	if m.ExportedFunctions()["_start"] == nil {
		return errors.New("it exports no _start, so it is a library and not a WASI program")
	}
	return nil
}

func (p *process) configuration(m *module) wazero.ModuleConfig {
	files := &view{process: p, overlays: !m.byGo && p.kernel == nil}
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions().WithArgs(p.argv...).
		WithStdin(p.stdin).WithStdout(writer{p, wire.KindStdout}).WithStderr(writer{p, wire.KindStderr}).
		WithFSConfig(wazero.NewFSConfig().(sysfs.FSConfig).WithSysFSMount(files, "/")).
		WithWalltime(p.clock.wall, sys.ClockResolution(time.Microsecond)).WithNanotime(p.clock.monotonic, 1).
		WithNanosleep(func(ns int64) { p.clock.sleep(time.Duration(ns), p.ctx.Done()) }).WithRandSource(p.clock.random)
	for _, name := range slices.Sorted(maps.Keys(p.env)) {
		config = config.WithEnv(name, p.env[name])
	}
	return config
}

// endIfKilled unwinds the module. It is for host functions.
func (p *process) endIfKilled() {
	if p.ctx.Err() != nil {
		panic(sys.NewExitError(sys.ExitCodeContextCanceled))
	}
}

// noteFailure sees whether an error of the disk is one of its limit.
func (p *process) noteFailure(err error) {
	if errors.Is(err, unix.ENOSPC) {
		p.limit, p.diskFull = wire.LimitDisk, true
	}
}

// writer is stdout or stderr.
type writer struct {
	process *process
	kind    wire.Kind
}

func (w writer) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, outletSize) {
		w.process.endIfKilled()
		w.process.output(w.kind, piece)
	}
	return len(data), nil
}
