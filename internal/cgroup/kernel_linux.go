package cgroup

import (
	"strconv"
	"strings"
	"syscall"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"
)

var readFile, writeFile = cgroups.ReadFile, cgroups.WriteFile

// ForkExec starts a program inside the group. On v1 the calling thread joins
// the group too, so it must be locked, and end afterwards.
//
// Neither way takes the kernel's global lock on cgroup migration, which costs
// more than the rest of a sandbox's start.
func (g *Group) ForkExec(path string, argv []string, attr syscall.ProcAttr) (int, error) {
	for _, dir := range g.distinctDirs() {
		if !g.V2 {
			if err := cgroups.WriteFile(dir, "tasks", "0"); err != nil {
				return 0, err
			}
			continue
		}
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return 0, err
		}
		defer unix.Close(fd)
		attr.Sys = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: fd}
	}
	return syscall.ForkExec(path, argv, &attr)
}

// kill is tried again for as long as it has not worked.
func (g *Group) kill(dir string) {
	if g.V2 && cgroups.WriteFile(dir, "cgroup.kill", "1") == nil {
		return
	}
	// Threads, not processes: one of the shim's may be passing through.
	threads, _ := cgroups.ReadFile(dir, g.file("tasks", "cgroup.threads"))
	for _, thread := range strings.Fields(threads) {
		// Only a process's first thread has a pidfd.
		if id, err := strconv.Atoi(thread); err == nil {
			if fd, err := unix.PidfdOpen(id, 0); err == nil {
				_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0)
				unix.Close(fd)
			}
		}
	}
	_ = g.Thaw() // on v1 a frozen process does not die
}
