package guest

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// oomKiller is that of a microVM's kernel, which acts in the cgroup above the jobs.
// Its methods work on nil, which is any other tier.
type oomKiller struct{ events int }

// openMicroVMJobs stands in for openJobs.
func openMicroVMJobs() (*jobs, error) {
	events, err := unix.Open(cgroupMount+"/memory.events", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	js, err := openJobs()
	if err == nil {
		js.oomKiller = &oomKiller{events}
	}
	return js, err
}

func (k *oomKiller) kills() int {
	if k == nil {
		return 0
	}
	return counter(readSmall(k.events), "oom_kill")
}

// awaitKill returns once the kernel has killed a process, also if that was before the call.
func (k *oomKiller) awaitKill(ctx context.Context) error {
	if k == nil {
		return wire.Errorf(wire.CodeUnsupported, "this sandbox's kernel has no OOM killer")
	}
	fd, err := unix.FcntlInt(uintptr(k.events), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	events := pollable(fd)
	defer events.Close()
	defer context.AfterFunc(ctx, func() { _ = events.SetReadDeadline(time.Unix(1, 0)) })()
	raw, _ := events.SyscallConn() // fails only for a nil file
	return raw.Read(func(uintptr) bool { return k.kills() > 0 })
}
