// Package guest is the agent that runs as PID 1 inside a sandbox. It starts
// commands and interpreter kernels, moves files, and reaps.
//
// It is a convenience, not a boundary: root in the guest can subvert it, and
// the host enforces every limit again from outside.
package guest

import (
	"errors"
	"flag"
	"maps"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/guest/roster"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// controlFD is stdin, the one kind of descriptor that every restore binds anew.
const controlFD = 0

type agent struct {
	// sudo says whether anything but the agent may run as root.
	sudo         bool
	readOnlyRoot bool
	settingsRoot *os.Root
	reaper       *reaper
	jobs         *jobs
	memory       *memoryWatch
	processes    roster.Commands[*process]
	contexts     contextTable
	watches      watchTable
	// profile is what is known of the login profile.
	profile struct {
		sync.Mutex
		asOf   fileVersion
		hooked bool
	}

	mu       sync.Mutex // guards the fields below
	env      map[string]string
	defaults defaults
	// trusting and handedOut are set by the first Setup that makes them so.
	trusting, handedOut bool
	// accounts holds those looked up since the user database last changed.
	accounts     map[string]account
	accountsAsOf [2]fileVersion
}

// Run prepares the guest and serves the host. It returns only on failure.
func Run(args []string) error {
	if os.Getpid() != 1 {
		return errors.New("this program runs only as the first process of a sandbox")
	}
	// One thread hands work between goroutines without a system call.
	runtime.GOMAXPROCS(1)

	var options bootOptions
	flags := flag.NewFlagSet("caisson-guest", flag.ContinueOnError)
	flags.BoolVar(&options.readOnlyRoot, "read-only-root", false, "leave only the home and /tmp writable")
	flags.BoolVar(&options.sudo, "sudo", false, "let commands run as root")
	flags.BoolVar(&options.execTmp, "exec-tmp", false, "let programs in /tmp run")
	flags.StringVar(&options.unmount, "unmount", "", "a mount that only the runtime needed")
	flags.StringVar(&options.container, "container", "", "the machine's ID, if its kernel is the host's")
	flags.BoolVar(&options.microVM, "microvm", false, "the kernel is the sandbox's own")
	flags.Int64Var(&options.memory, "memory", 0, "in a container, the bytes at which the agent itself kills a process")
	if err := flags.Parse(args); err != nil {
		return err
	}
	jobs, settingsRoot, err := boot(options)
	if err != nil {
		return err
	}
	a := &agent{
		sudo: options.sudo, readOnlyRoot: options.readOnlyRoot, settingsRoot: settingsRoot,
		jobs: jobs, reaper: startReaper(jobs.removeEmpty), env: map[string]string{},
	}
	a.reaper.container = jobs.container
	a.contexts.addDefaults()
	if options.memory > 0 {
		a.memory = startMemoryWatch(options.memory, a.killLargest)
	}

	unix.CloseOnExec(controlFD)
	// Not on this goroutine, which is tied to the main thread and so slow to wake.
	go a.listen(wire.NewListener(&eagerSocket{quietSocket: newQuietSocket(controlFD)}))
	select {}
}

// listen serves one host after another. A dead socket reads as ended until a
// restore rebinds it, so the only way to wait for that is to try again.
func (a *agent) listen(listener *wire.Listener) {
	const shortest, longest = time.Millisecond, 250 * time.Millisecond
	for pause := shortest; ; {
		if err := listener.Serve(a.handle); errors.Is(err, wire.ErrProtocol) {
			pause = shortest // a new host's hello
			continue
		}
		time.Sleep(pause)
		pause = min(2*pause, longest)
	}
}

func (a *agent) handle(stream *wire.Stream) { stream.Answer(a.dispatch, refusal) }

func (a *agent) dispatch(stream *wire.Stream, r wire.Request) (any, error) {
	switch {
	case r.Warm != nil:
		return nil, a.warm(stream.Context(), *r.Warm)
	case r.Setup != nil:
		return nil, a.setup(*r.Setup)
	case r.FreeMemory != nil:
		return a.killLargest()
	case r.AwaitOOM != nil && a.memory != nil:
		return nil, a.memory.awaitKill(stream.Context())
	case r.AwaitOOM != nil:
		return nil, a.jobs.oomKiller.awaitKill(stream.Context())
	case r.Activity != nil:
		return a.activity()
	case r.Connections != nil:
		return outsideConnections(readSockets()), nil
	case r.Resources != nil && a.memory != nil:
		return a.memory.resources(), nil
	case r.Resources != nil:
		return resources()
	case r.Dial != nil:
		return nil, dial(stream, *r.Dial)
	case r.Start != nil:
		return a.start(stream, *r.Start)
	case r.Attach != nil:
		return a.attach(stream, *r.Attach)
	case r.Input != nil:
		return nil, a.input(stream.Context(), *r.Input)
	case r.Signal != nil:
		return nil, a.signal(*r.Signal)
	case r.Processes != nil:
		return a.processes.List(), nil
	case r.ReadFile != nil:
		return nil, a.readFile(stream, wire.ReadRange{Path: *r.ReadFile})
	case r.ReadRange != nil:
		return nil, a.readFile(stream, *r.ReadRange)
	case r.WriteFile != nil:
		return a.writeFile(stream, *r.WriteFile)
	case r.ListDir != nil:
		return nil, a.listDir(stream, *r.ListDir)
	case r.Stat != nil:
		return a.stat(*r.Stat)
	case r.MakeDir != nil:
		return a.makeDir(*r.MakeDir)
	case r.Move != nil:
		return a.move(*r.Move)
	case r.Remove != nil:
		return nil, a.remove(*r.Remove)
	case r.WatchDir != nil:
		return nil, a.watchDir(stream, *r.WatchDir)
	case r.CreateWatcher != nil:
		return a.createWatcher(*r.CreateWatcher)
	case r.PollWatcher != nil:
		return nil, a.watches.poll(stream, *r.PollWatcher)
	case r.RemoveWatcher != nil:
		return nil, a.watches.remove(*r.RemoveWatcher)
	case r.Execute != nil:
		return a.execute(stream, *r.Execute)
	case r.CreateContext != nil:
		return a.createContext(stream.Context(), *r.CreateContext)
	case r.Contexts != nil:
		return a.contexts.list(a.contextDir()), nil
	case r.RestartContext != nil:
		return nil, a.restartContext(stream.Context(), *r.RestartContext)
	case r.RemoveContext != nil:
		return nil, a.removeContext(stream.Context(), *r.RemoveContext)
	}
	return nil, wire.Errorf(wire.CodeUnsupported, "this sandbox was started by an older Caisson, which lacks the operation")
}

func (a *agent) setup(setup wire.Setup) error {
	if err := a.configure(setup); err != nil || setup.MaxProcesses == 0 {
		return err
	}
	if a.isFirst(&a.handedOut) || len(setup.Env) > 0 {
		a.setEnv(setup.Env)
	}
	return a.jobs.limitProcesses(setup.MaxProcesses)
}

// isFirst sets a flag, and reports whether it was clear.
func (a *agent) isFirst(flag *bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	was := *flag
	*flag = true
	return !was
}

// setEnv also reaches the kernels that are running, and has them reseed. They
// are told only of changes, so that a fork keeps what its cells have set.
func (a *agent) setEnv(env map[string]string) {
	a.contexts.setupKernels(a.addEnv(env))
}

func (a *agent) addEnv(env map[string]string) (changed map[string]string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	changed = map[string]string{}
	for name, value := range env {
		if old, set := a.env[name]; !set || old != value {
			a.env[name], changed[name] = value, value
		}
	}
	return changed
}

// environment layers the account's, the sandbox's and one call's variables.
func (a *agent) environment(as account, extra map[string]string) map[string]string {
	env := map[string]string{
		"PATH": defaultPath,
		"HOME": as.home, "USER": as.name, "LOGNAME": as.name,
	}
	a.mu.Lock()
	maps.Copy(env, a.env)
	a.mu.Unlock()
	maps.Copy(env, extra)
	return env
}

func refusal(err error) *wire.Error {
	if known, ok := errors.AsType[*wire.Error](err); ok {
		return known
	}
	code := wire.CodeFailed
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.ENOENT:
		code = wire.CodeNotFound
	case unix.EEXIST, unix.ENOTEMPTY:
		code = wire.CodeExists
	case unix.EACCES, unix.EPERM, unix.EROFS:
		code = wire.CodeDenied
	case unix.ENOSPC, unix.EDQUOT, unix.EFBIG:
		code = wire.CodeNoSpace
	case unix.EINVAL, unix.EISDIR, unix.ENOTDIR, unix.ENAMETOOLONG, unix.ELOOP, unix.E2BIG, unix.ENOEXEC, unix.EBUSY:
		code = wire.CodeInvalid
	}
	return &wire.Error{Code: code, Message: err.Error()}
}
