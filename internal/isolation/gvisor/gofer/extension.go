package gofer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/lisafs"
	"gvisor.dev/gvisor/pkg/seccomp"
	fsgofer "gvisor.dev/gvisor/runsc/gofer/fs"
	"gvisor.dev/gvisor/runsc/gofer/fs/extension"

	"github.com/caisson-sandbox/caisson/internal/isolation/gvisor"
	"github.com/caisson-sandbox/caisson/internal/volume"
)

// Extension takes every mount of runsc's file server.
type Extension struct {
	listener int
	start    sync.Once
	room     atomic.Int64
	// restored is what the kernel is about to open again, if it is being restored.
	restored *held

	mu    sync.Mutex // guards trees
	trees map[string]*tree
}

// Name implements extension.Extension.
func (*Extension) Name() string { return "volumes" }

// SeccompRules implements extension.Extension.
func (*Extension) SeccompRules() seccomp.SyscallRules {
	return seccomp.MakeSyscallRules(map[uintptr]seccomp.SyscallRule{
		unix.SYS_FLOCK: seccomp.MatchAll{}, unix.SYS_FSTAT: seccomp.MatchAll{},
		unix.SYS_ACCEPT4: seccomp.MatchAll{}, unix.SYS_CAPSET: seccomp.MatchAll{},
	})
}

// PrepareGofer runs before the filter is in place, while the mounts are below
// /root. Without root it runs twice, since the process executes itself again.
func (e *Extension) PrepareGofer(extension.GoferPrepareContext) (result extension.GoferPrepareResult, err error) {
	var descriptors unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors); err != nil {
		return result, err
	}
	e.room.Store(int64(min(descriptors.Cur, 1<<20) / 3)) // a node has up to two
	exchange := path.Join("/root", gvisor.GoferMount)
	if encoded, err := os.ReadFile(path.Join(exchange, gvisor.HeldFile)); err == nil {
		if err := json.Unmarshal(encoded, &e.restored); err != nil {
			return result, err
		}
		if e.restored.Version != heldVersion {
			return result, fmt.Errorf("the list of open files has format %d, and this Caisson reads %d", e.restored.Version, heldVersion)
		}
	} else if !errors.Is(err, os.ErrNotExist) {
		return result, err
	}
	socket := path.Join(exchange, gvisor.HeldSocket)
	os.Remove(socket)
	if e.listener, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
		return result, err
	}
	return result, errors.Join(unix.Bind(e.listener, &unix.SockaddrUnix{Name: socket}), unix.Listen(e.listener, 4))
}

// TryHandleMount implements extension.Extension.
func (e *Extension) TryHandleMount(_ *specs.Spec, _ *specs.Mount, at string, readOnly bool) (_ lisafs.ConnectionImpl, _ lisafs.ConnectionOpts, err error) {
	e.start.Do(func() {
		e.trees = map[string]*tree{}
		err = errors.Join(dropCapabilities(), reportSetStatFailures())
		go e.answer()
	})
	var t *tree
	if err == nil {
		t, err = e.open(at)
	}
	if err != nil {
		return nil, lisafs.ConnectionOpts{}, err
	}
	return t, fsgofer.ConnectionOpts(readOnly || t.volume == nil), nil
}

func (e *Extension) open(at string) (*tree, error) {
	if at == gvisor.GoferMount {
		// What is really there is not for the kernel.
		empty, err := volume.InMemory(volume.Attrs{Mode: unix.S_IFDIR | 0o555})
		if err != nil {
			return nil, err
		}
		return newTree(nil, empty, &e.room), nil
	}
	v, err := volume.Open(at)
	if err != nil {
		return nil, err
	}
	v.Descriptors = fsgofer.ProcSelfFD()
	root, err := v.Root()
	if err != nil {
		return nil, err
	}
	t := newTree(v, root, &e.room)
	if e.restored != nil {
		t.expectRestore(e.restored.Mounts[at])
		delete(e.restored.Mounts, at)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.trees[at] = t
	return t, nil
}

// dropCapabilities gives up what runsc leaves its file server. This one owns every file that it serves.
func dropCapabilities() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var none [2]unix.CapUserData
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&none)), 0); errno != 0 {
		return fmt.Errorf("dropping capabilities: %w", errno)
	}
	return nil
}

// answer tells each caller what the kernel holds.
func (e *Extension) answer() {
	for {
		// Not unix.Accept4, which makes calls that the filter forbids.
		fd, _, errno := unix.Syscall6(unix.SYS_ACCEPT4, uintptr(e.listener), 0, 0, unix.SOCK_CLOEXEC, 0, 0)
		if errno != 0 {
			unix.Nanosleep(&unix.Timespec{Nsec: 50e6}, nil) //nolint:errcheck // it only paces the next try
			continue
		}
		caller := os.NewFile(fd, "caller")
		_ = e.save(caller) // the caller sees that it is cut short
		caller.Close()
	}
}

func (e *Extension) save(to io.Writer) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	all, budget := held{Version: heldVersion, Mounts: map[string][]heldName{}}, int64(maxSavedContent)
	for at, t := range e.trees {
		all.Mounts[at] = t.save(&budget)
		all.Removed += t.removedBytes()
	}
	return json.NewEncoder(to).Encode(all)
}
