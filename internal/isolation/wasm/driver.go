// Package wasm is the tier for pure computation: each sandbox is one confined
// worker process that runs WASI modules. The server itself parses no module,
// and takes all that a worker sends for hostile.
package wasm

import (
	"cmp"
	"context"
	"debug/buildinfo"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/shim"
	"github.com/caisson-sandbox/caisson/internal/wasmguest/contract"
)

const (
	launchTimeout = time.Minute
	// overhead is the worker's own memory: its runtime, the tree of files, and
	// call stacks, one of which wazero lets grow to some 150 MiB.
	overhead = 192 << 20
)

// Empty is the smallest WASI program, for measuring a start.
const Empty = "\x00asm\x01\x00\x00\x00\x01\x04\x01\x60\x00\x00\x03\x02\x01\x00\x05\x03\x01\x00\x01" +
	"\x07\x13\x02\x06_start\x00\x00\x06memory\x02\x00\x0a\x04\x01\x02\x00\x0b"

// Driver implements isolation.Driver.
type Driver struct {
	host    isolation.Host
	cache   *cache
	version func() string
	// compiling has a place for each compiler that may run at once.
	compiling chan struct{}
}

// New returns the driver.
func New(host isolation.Host) *Driver {
	d := &Driver{host: host, compiling: make(chan struct{}, runtime.NumCPU())}
	d.cache = &cache{dir: filepath.Join(host.CacheDir, "wasm"), limit: int64(host.Settings.Wasm.Cache()), making: map[string]chan struct{}{}}
	d.version = sync.OnceValue(d.readVersion)
	return d
}

// Abilities implements isolation.Driver.
func (*Driver) Abilities() isolation.Abilities {
	return isolation.Abilities{Boundary: "WebAssembly, in a confined process", SavesFiles: true, FixedMemory: true, MemoryOverhead: overhead}
}

// Prepare implements isolation.Driver.
func (d *Driver) Prepare(context.Context) error {
	if _, err := os.Stat(d.program()); err != nil {
		return errors.Join(fault.New(fault.Unsupported, "%s is not installed: run \"make wasm\"", contract.Program), err)
	}
	for name, interpreter := range d.host.Settings.Wasm.Interpreters {
		for _, path := range []string{interpreter.Module, cmp.Or(interpreter.Library, interpreter.Module)} {
			if _, err := os.Stat(path); err != nil {
				return errors.Join(fault.New(fault.Unsupported, "a file that tiers.wasm.interpreters.%s names in the policy cannot be found", name), err)
			}
		}
	}
	return nil
}

func (d *Driver) program() string { return filepath.Join(d.host.BinDir, contract.Program) }

// Start implements isolation.Driver.
func (d *Driver) Start(place *footprint.Footprint, shape isolation.Shape, from isolation.Origin) (_ *isolation.Machine, err error) {
	if shape.Image != "" {
		return nil, fault.New(fault.Unsupported, "the tier %s runs no Linux image: use a built-in template, or another tier", policy.Wasm)
	}
	// The worker has copies of theirs once it is launched.
	var ours, theirs []io.Closer
	defer func() {
		if err != nil {
			theirs = append(theirs, ours...)
		}
		for _, file := range theirs {
			file.Close()
		}
	}()
	files := make([]*os.File, contract.SavedFD)
	var control, requests *net.UnixConn
	for fd, conn := range map[int]**net.UnixConn{contract.ControlFD: &control, contract.HostFD: &requests} {
		if *conn, files[fd], err = shim.SocketPair(unix.SOCK_STREAM); err != nil {
			return nil, err
		}
		ours, theirs = append(ours, *conn), append(theirs, files[fd])
	}
	console, stdio, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	ours, theirs, files[1], files[2] = append(ours, console), append(theirs, stdio), stdio, stdio
	if files[contract.DiskFD], err = d.host.ScratchFile(); err != nil {
		return nil, err
	}
	theirs = append(theirs, files[contract.DiskFD])
	if err := files[contract.DiskFD].Truncate(shape.Disk); err != nil {
		return nil, err
	}
	if files[contract.SaveFD], err = listenForSaves(place); err != nil {
		return nil, err
	}
	theirs = append(theirs, files[contract.SaveFD])
	if from.Dir != "" {
		if from.Tar, err = os.Open(filepath.Join(from.Dir, savedFiles)); err != nil {
			return nil, err
		}
		theirs = append(theirs, from.Tar)
	}
	config := d.configOf(shape)
	if config.Restore = from.Tar != nil; config.Restore {
		files = append(files, from.Tar)
	}
	if err := d.launch(place, contract.Serve, config, shape.CPUs, files); err != nil {
		return nil, isolation.WithLastWords(err, console)
	}
	go d.serve(requests, filepath.Dir(place.Dir))
	link, nowhere := net.Pipe()
	nowhere.Close()
	return &isolation.Machine{Control: control, Link: link, Console: console}, nil
}

func (d *Driver) configOf(shape isolation.Shape) contract.Config {
	settings := d.host.Settings.Wasm
	config := contract.Config{
		Memory: shape.Memory, Disk: shape.Disk, ReadOnlyRoot: shape.ReadOnlyRoot, Sudo: shape.Sudo,
		MaxModule: int64(settings.Compile().Size), Interpreters: map[string]contract.Interpreter{},
	}
	for name, i := range settings.Interpreters {
		config.Interpreters[name] = contract.Interpreter{LibraryAt: i.LibraryAt, Env: i.Env, Cell: i.Cell}
	}
	return config
}

// launch returns when the process exists, and is the footprint's.
func (d *Driver) launch(place *footprint.Footprint, role string, config contract.Config, cpus int, files []*os.File) error {
	encoded, err := json.Marshal(config)
	if err != nil {
		return err
	}
	err = d.host.Shim.Run(shim.Command{
		Argv: []string{d.program(), contract.Launch, place.PIDFile(), strconv.Itoa(len(files)), role, place.ID, string(encoded)},
		// Go would otherwise keep files of the cgroup open, and go on asking about CPUs.
		Env: []string{"GOMAXPROCS=" + strconv.Itoa(cpus), "GODEBUG=containermaxprocs=0,updatemaxprocs=0,decoratemappings=0", "TZ=UTC"},
		Dir: "/", Cgroup: *place.Cgroup, Timeout: launchTimeout, Files: files,
	})
	if err != nil {
		return fmt.Errorf("starting %s: %w", contract.Program, err)
	}
	return nil
}

// HostTasks allows each program a thread, since it may be waiting for the disk.
func (*Driver) HostTasks(guestTasks int) int { return guestTasks + 64 }

// Runtime implements isolation.Driver. A snapshot is a tar file, which any release reads.
func (*Driver) Runtime() string { return policy.Wasm }

// Programs implements isolation.Driver.
func (*Driver) Programs() (programs, companions []string) { return []string{contract.Program}, nil }

// Version returns that of the worker's wazero, or "".
func (d *Driver) Version() string { return d.version() }

func (d *Driver) readVersion() string {
	build, err := buildinfo.ReadFile(d.program())
	if err != nil {
		return ""
	}
	for _, module := range build.Deps {
		if module.Path == "github.com/tetratelabs/wazero" {
			return module.Version
		}
	}
	return ""
}

// CPUFeatures implements isolation.Driver. No memory is saved.
func (*Driver) CPUFeatures() []string { return nil }

// Using implements isolation.Driver.
func (d *Driver) Using(binDir string) isolation.Driver {
	host := d.host
	host.BinDir = binDir
	return New(host)
}
