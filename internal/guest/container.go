package guest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// firstToGo is the oom_score_adj of all that the agent starts. Its own is lower.
	firstToGo = "1000"
	// killRounds bounds the wait for a job's processes to go, on cgroup v1.
	killRounds = 50
)

// container is what differs when the kernel is the host's. The cgroups are then
// lent by the host, and may be v1; and the kernel has an OOM killer of its own.
// Its methods work on nil, which is any other tier.
type container struct {
	v1 bool
	// ownTasks takes a thread back to the agent's cgroup, on v1.
	ownTasks int
	// score is the agent's oom_score_adj, and ownScore its value between forks.
	score    int
	ownScore []byte
	// configured is set by the first Warm, under the agent's lock.
	configured bool
}

// tally counts the times that the kernel has enforced a limit.
type tally struct{ refusedForks, oomKills int }

// openContainerJobs stands in for openJobs.
func openContainerJobs() (*jobs, error) {
	defer unix.Close(wire.ContainerCgroupFD)
	unix.CloseOnExec(wire.ContainerOOMFD)
	var kind unix.Statfs_t
	if err := unix.Fstatfs(wire.ContainerCgroupFD, &kind); err != nil {
		return nil, err
	}
	c := &container{v1: kind.Type == unix.CGROUP_SUPER_MAGIC}
	dir, err := unix.Openat(wire.ContainerCgroupFD, wire.ContainerJobs, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil && c.v1 {
		c.ownTasks, err = unix.Openat(wire.ContainerCgroupFD, "tasks", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	}
	if err == nil {
		c.score, err = unix.Open("/proc/self/oom_score_adj", unix.O_RDWR|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return nil, err
	}
	c.ownScore = readSmall(c.score)
	return &jobs{dir: dir, events: -1, byName: map[string]*job{}, container: c}, nil
}

func (c *container) tally(j *job) (t tally) {
	if c == nil {
		return t
	}
	// v1 counts a refusal where the fork was tried, and v2 where the limit is.
	events := "pids.events"
	if c.v1 {
		events = path.Join(j.name, events)
	}
	if fd, err := unix.Openat(j.jobs.dir, events, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		t.refusedForks = counter(readSmall(fd), "max")
		unix.Close(fd)
	}
	t.oomKills = counter(readSmall(wire.ContainerOOMFD), "oom_kill")
	return t
}

// limitMet returns one that the kernel has enforced since the job's work began.
func (c *container) limitMet(j *job) wire.Limit {
	switch now := c.tally(j); {
	case now.oomKills > j.tally.oomKills:
		return wire.LimitMemory
	case now.refusedForks > j.tally.refusedForks && !j.killed.Load():
		return wire.LimitProcesses
	}
	return ""
}

// forkExec starts a program in the cgroup that attr names. Calls must not overlap.
func (c *container) forkExec(program string, argv []string, attr *syscall.ProcAttr) (int, error) {
	if c == nil {
		return syscall.ForkExec(program, argv, attr)
	}
	// A child inherits the score, so there is no moment at which it lacks it.
	_, _ = quietIO(unix.SYS_WRITE, c.score, []byte(firstToGo))
	defer func() { _, _ = quietIO(unix.SYS_WRITE, c.score, c.ownScore) }()
	if !c.v1 {
		return syscall.ForkExec(program, argv, attr)
	}
	// On v1 a child starts in the cgroup of the thread that forks it.
	tasks, err := unix.Openat(attr.Sys.CgroupFD, "tasks", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(tasks)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thisThread := []byte("0")
	if _, err := unix.Write(tasks, thisThread); err != nil {
		return 0, fmt.Errorf("joining its cgroup: %w", err)
	}
	attr.Sys.UseCgroupFD = false
	defer func() { _, _ = unix.Write(c.ownTasks, thisThread) }() // no limit refuses a move
	return syscall.ForkExec(program, argv, attr)
}

// kill ends a job on v1, which has no cgroup.kill, and reports whether it is v1.
func (c *container) kill(j *job) bool {
	if c == nil || !c.v1 {
		return false
	}
	j.killed.Store(true)
	if j.jobs.write(j.name+"/pids.max", "0") != nil {
		return true // it is already gone
	}
	// A fork that was under way may still add a process.
	if killListed(j) {
		go func() {
			for round := range killRounds {
				if time.Sleep(time.Duration(round+1) * time.Millisecond); !killListed(j) {
					return
				}
			}
		}()
	}
	return true
}

// killListed reports whether the job had any process.
func killListed(j *job) bool {
	fd, err := unix.Openat(j.jobs.dir, j.name+"/cgroup.procs", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return false
	}
	if err != nil {
		return true
	}
	file := os.NewFile(uintptr(fd), "cgroup.procs")
	defer file.Close()
	listed, _ := io.ReadAll(file)
	for field := range bytes.FieldsSeq(listed) {
		if pid, _ := strconv.Atoi(string(field)); pid > 1 {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	return len(listed) > 0
}
