package guest

import (
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// reaper collects every child, orphans included. Nothing else may call wait.
type reaper struct {
	// mu is held across a fork, so that no child is reaped before it is known.
	mu      sync.Mutex
	waiting map[int]func(wire.Exit)

	container    *container
	afterOrphans func()
}

func startReaper(afterOrphans func()) *reaper {
	r := &reaper{waiting: map[int]func(wire.Exit){}, afterOrphans: afterOrphans}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		for range exits {
			r.reap()
		}
	}()
	return r
}

// spawn starts a program. onExit must not block.
func (r *reaper) spawn(path string, argv []string, attr *syscall.ProcAttr, onExit func(wire.Exit)) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := r.container.forkExec(path, argv, attr)
	if err == nil {
		r.waiting[pid] = onExit
	}
	return pid, err
}

func (r *reaper) reap() {
	if r.collect() > 0 {
		r.afterOrphans()
	}
}

func (r *reaper) collect() (orphans int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if pid <= 0 {
			return orphans
		}
		onExit, ours := r.waiting[pid]
		delete(r.waiting, pid)
		switch {
		case !ours:
			orphans++
		case status.Signaled():
			onExit(wire.Exit{Code: -1, Signal: int(status.Signal())})
		default:
			onExit(wire.Exit{Code: status.ExitStatus()})
		}
	}
}
