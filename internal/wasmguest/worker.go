package wasmguest

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/guest/roster"
	"github.com/caisson-sandbox/caisson/internal/wasmguest/confine"
	"github.com/caisson-sandbox/caisson/internal/wasmguest/contract"
	"github.com/caisson-sandbox/caisson/internal/wasmguest/disk"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

type worker struct {
	config   contract.Config
	disk     *disk.Disk
	host     *host
	memory   *budget
	modules  *moduleTable
	commands roster.Commands[*command]
	contexts contextTable

	// lent holds the interpreters whose libraries are on the disk. The turn to load a module guards it.
	lent map[string]bool

	mu                      sync.Mutex // guards the fields below
	env                     map[string]string
	deterministic           bool
	lastPID                 int
	processes, maxProcesses int
}

// serve returns only if the worker cannot start.
func serve(config contract.Config) error {
	for _, fd := range []int{contract.ControlFD, contract.SaveFD} {
		if err := unix.SetNonblock(fd, true); err != nil {
			return err
		}
	}
	if err := confine.Enter(confine.Limits{FileSize: config.Disk}); err != nil {
		return err
	}
	w := &worker{
		config: config, disk: disk.New(os.NewFile(contract.DiskFD, "disk"), config.Disk), host: &host{socket: os.NewFile(contract.HostFD, "host")},
		env: map[string]string{}, lent: map[string]bool{}, lastPID: 1,
	}
	w.memory = &budget{total: config.Memory, makeRoom: func() bool { return w.modules.unloadOne(0) }}
	w.modules = &moduleTable{host: w.host, memory: w.memory, turn: make(chan struct{}, 1), loaded: map[moduleKey]*module{}}
	if err := w.furnish(); err != nil {
		return fmt.Errorf("preparing the files: %w", err)
	}
	w.addDefaultContexts()
	control := os.NewFile(contract.ControlFD, "control")
	// When the server dies, the next one comes for the files.
	go func() { _ = wire.NewListener(control).Serve(w.handle) }()
	return w.saveOnDemand()
}

func (w *worker) furnish() error {
	if w.config.Restore {
		file := os.NewFile(contract.SavedFD, "saved")
		defer file.Close()
		saved, err := whole(file)
		if err == nil {
			err = w.disk.Restore(saved)
		}
		if err != nil {
			return err
		}
	} else if err := errors.Join(w.disk.MkdirAll(wire.Home), w.disk.MkdirAll("/tmp")); err != nil {
		return err
	}
	for _, dir := range []string{"/", "/home"} {
		if folder, err := w.disk.Open(dir, os.O_RDONLY, 0); err == nil {
			if w.config.ReadOnlyRoot {
				folder.Seal()
			}
			folder.Close()
		}
	}
	return nil
}

func (w *worker) saveOnDemand() error {
	listener, err := os.NewFile(contract.SaveFD, "save").SyscallConn()
	if err != nil {
		return err
	}
	return listener.Read(func(uintptr) bool {
		for {
			// Without the peer's address, for which the library would make another system call.
			fd, _, errno := unix.Syscall6(unix.SYS_ACCEPT4, contract.SaveFD, 0, 0, 0, 0, 0)
			if errno != 0 {
				return false
			}
			conn := os.NewFile(fd, "snapshot")
			to := bufio.NewWriterSize(conn, 256<<10)
			if w.disk.Save(to) == nil {
				_, _ = to.WriteString(contract.Done) // the host notices that it is missing
			}
			_ = to.Flush()
			conn.Close()
		}
	})
}

func (w *worker) handle(stream *wire.Stream) { stream.Answer(w.dispatch, refusal) }

func (w *worker) dispatch(stream *wire.Stream, r wire.Request) (any, error) {
	switch {
	case r.Warm != nil:
		return nil, nil
	case r.Setup != nil:
		w.setup(*r.Setup)
		return nil, nil
	case r.Activity != nil:
		return w.activity(), nil
	case r.Resources != nil:
		return w.resources()
	case r.Dial != nil:
		return nil, lacks("ports")
	case r.Start != nil:
		return w.start(stream, *r.Start)
	case r.Attach != nil:
		return w.attach(stream, *r.Attach)
	case r.Input != nil:
		return nil, w.input(stream.Context(), *r.Input)
	case r.Signal != nil:
		return nil, w.signal(*r.Signal)
	case r.Processes != nil:
		return w.commands.List(), nil
	case r.ReadFile != nil:
		return nil, w.readFile(stream, wire.ReadRange{Path: *r.ReadFile})
	case r.ReadRange != nil:
		return nil, w.readFile(stream, *r.ReadRange)
	case r.WriteFile != nil:
		return w.writeFile(stream, *r.WriteFile)
	case r.ListDir != nil:
		return nil, w.listDir(stream, *r.ListDir)
	case r.Stat != nil:
		return w.describeAfter(*r.Stat, func(string) error { return nil })
	case r.MakeDir != nil:
		return w.describeAfter(*r.MakeDir, w.makeDir)
	case r.Move != nil:
		return w.move(*r.Move)
	case r.Remove != nil:
		return nil, w.remove(*r.Remove)
	case r.WatchDir != nil, r.CreateWatcher != nil, r.PollWatcher != nil, r.RemoveWatcher != nil:
		return nil, lacks("watches of folders")
	case r.Execute != nil:
		return w.execute(stream, *r.Execute)
	case r.CreateContext != nil:
		return w.createContext(*r.CreateContext)
	case r.Contexts != nil:
		return w.contexts.list(), nil
	case r.RestartContext != nil:
		return nil, w.contexts.reset(stream.Context(), *r.RestartContext, false)
	case r.RemoveContext != nil:
		return nil, w.contexts.reset(stream.Context(), *r.RemoveContext, true)
	}
	return nil, lacks("such operation")
}

func lacks(what string) error {
	return wire.Errorf(wire.CodeUnsupported, "the tier wasm has no %s: use another tier", what)
}

// setup ignores certificates and settings, which are for a network.
func (w *worker) setup(setup wire.Setup) {
	if setup.MaxProcesses == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.maxProcesses = setup.MaxProcesses
	maps.Copy(w.env, setup.Env)
	if w.deterministic = w.env[wire.DeterministicVariable] == "true"; w.deterministic {
		delete(w.env, "E2B_SANDBOX_ID")
		w.disk.FreezeTime(fixedEpoch)
	}
}

// checkUser accepts the names that work on other tiers. They all have the same rights.
func (w *worker) checkUser(name string) error {
	switch {
	case name == "" || name == wire.DefaultUser || name == "root" && w.config.Sudo:
		return nil
	case name == "root":
		return wire.Errorf(wire.CodeDenied, "this sandbox's profile allows no root: use the user %q, or a profile with sudo: true", wire.DefaultUser)
	}
	return wire.Errorf(wire.CodeUnknownUser, "invalid username: the sandbox has no user %q", name)
}

func (w *worker) activity() wire.Activity {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.processes > 0 {
		return wire.Activity{Busy: "a program or a kernel is running"}
	}
	return wire.Activity{}
}

func (w *worker) resources() (wire.Resources, error) {
	var usage unix.Rusage
	err := unix.Getrusage(unix.RUSAGE_SELF, &usage)
	onDisk := w.disk.Used()
	w.memory.mu.Lock()
	defer w.memory.mu.Unlock()
	return wire.Resources{DiskUsed: onDisk, MemoryUsed: w.memory.used, CPUTime: time.Duration(usage.Utime.Nano() + usage.Stime.Nano())}, err
}

// errnoCodes are the guest agent's, less those that only an exec gives.
var errnoCodes = map[unix.Errno]wire.Code{
	unix.ENOENT: wire.CodeNotFound, unix.EEXIST: wire.CodeExists, unix.ENOTEMPTY: wire.CodeExists,
	unix.EACCES: wire.CodeDenied, unix.EPERM: wire.CodeDenied, unix.EROFS: wire.CodeDenied,
	unix.ENOSPC: wire.CodeNoSpace, unix.EDQUOT: wire.CodeNoSpace, unix.EFBIG: wire.CodeNoSpace,
	unix.EINVAL: wire.CodeInvalid, unix.EISDIR: wire.CodeInvalid, unix.ENOTDIR: wire.CodeInvalid,
	unix.ENAMETOOLONG: wire.CodeInvalid, unix.ELOOP: wire.CodeInvalid, unix.EBUSY: wire.CodeInvalid,
}

func refusal(err error) *wire.Error {
	if known, ok := errors.AsType[*wire.Error](err); ok {
		return known
	}
	errno, _ := errors.AsType[unix.Errno](err)
	return &wire.Error{Code: cmp.Or(errnoCodes[errno], wire.CodeFailed), Message: err.Error()}
}
