package guest

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// outputGrace is how long a child's descendants may go on writing after it has
// exited. It lets a process substitution finish, and a daemon be left behind.
const outputGrace = 150 * time.Millisecond

// launch describes a child.
type launch struct {
	argv []string
	env  map[string]string
	dir  string
	as   account
	// stdin is the child's descriptor 0, and extra those from 3 on. They stay
	// the caller's to close.
	stdin int
	extra []int
	// screen, if set, is the far end of a terminal that stdin is. The child's outlet takes it.
	screen *os.File
}

// child is a process that the agent started, in a session and a job of its own.
type child struct {
	pid     int
	job     *job
	outlets []*outlet
	exited  chan struct{}
	exit    wire.Exit // set before exited is closed
}

// spawn starts a child, whose output waits in its pipes until pump is called.
func (a *agent) spawn(l launch) (_ *child, err error) {
	if err := checkDir(l.dir); err != nil {
		return nil, err
	}
	program, err := findProgram(l.argv[0], l.env["PATH"], l.dir)
	if err != nil {
		return nil, err
	}
	c := &child{exited: make(chan struct{})}
	if c.job, err = a.jobs.create(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			c.discard()
		}
	}()
	cgroup, err := c.job.open()
	if err != nil {
		return nil, err
	}
	defer quietClose(cgroup)

	files := []uintptr{uintptr(l.stdin)}
	pipes := []wire.Kind{wire.KindStdout, wire.KindStderr}
	if l.screen != nil {
		c.outlets, files, pipes = []*outlet{newOutlet(wire.KindTerminal, l.screen)}, slices.Repeat(files, 3), nil
	}
	for _, kind := range pipes {
		ours, theirs, err := pipe(readEnd, l.as)
		if err != nil {
			return nil, err
		}
		defer quietClose(theirs)
		c.outlets, files = append(c.outlets, newOutlet(kind, ours)), append(files, uintptr(theirs))
	}
	for _, fd := range l.extra {
		files = append(files, uintptr(fd))
	}
	env := make([]string, 0, len(l.env))
	for name, value := range l.env {
		env = append(env, name+"="+value)
	}
	c.pid, err = a.reaper.spawn(program, l.argv, &syscall.ProcAttr{
		Dir: l.dir, Env: env, Files: files,
		Sys: &syscall.SysProcAttr{
			Setsid: true, Setctty: l.screen != nil, UseCgroupFD: true, CgroupFD: cgroup,
			Credential: &syscall.Credential{Uid: uint32(l.as.uid), Gid: uint32(l.as.gid), Groups: l.as.groups},
		},
	}, func(exit wire.Exit) {
		c.exit = exit
		close(c.exited)
	})
	if errors.Is(err, unix.EAGAIN) {
		return nil, wire.Errorf(wire.CodeExhausted, "the sandbox is at its limit of processes: kill some, or raise limits.processes")
	}
	if err != nil {
		return nil, fmt.Errorf("starting %s as %s in %s: %w", l.argv[0], l.as.name, l.dir, err)
	}
	return c, nil
}

func (c *child) discard() {
	c.job.release()
	for _, o := range c.outlets {
		o.file.Close()
	}
}

func (c *child) pump() {
	for _, o := range c.outlets {
		go o.pump()
	}
}

func (c *child) redirect(to sink) {
	for _, o := range c.outlets {
		o.redirect(to)
	}
}

func (c *child) flush() {
	for _, o := range c.outlets {
		o.flush()
	}
}

// finish forwards the last output of a child that has exited, and says how it ended.
func (c *child) finish() wire.Exit {
	exit := c.exit
	if exit.Code != 0 {
		exit.Limit = c.job.explainFailure()
	}
	grace := time.NewTimer(outputGrace)
	defer grace.Stop()
	for _, o := range c.outlets {
		select {
		case <-o.ended:
		case <-grace.C:
			grace.Reset(0)
			o.flush()
		}
	}
	c.redirect(nil)
	c.job.release()
	return exit
}

func (c *child) hasExited() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

const (
	readEnd  = 0
	writeEnd = 1
)

// pipe returns the given end for the agent, and the other for a child.
func pipe(ourEnd int, owner account) (*os.File, int, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, 0, err
	}
	// Opening /dev/stdout checks the pipe's owner. Failure costs only that.
	quietCall(unix.SYS_FCHOWN, ends[0], uintptr(owner.uid), uintptr(owner.gid))
	return pollable(ends[ourEnd]), ends[1-ourEnd], nil
}

func pollable(fd int) *os.File {
	quietCall(unix.SYS_FCNTL, fd, unix.F_SETFL, unix.O_NONBLOCK) // cannot fail on an open pipe or socket
	return os.NewFile(uintptr(fd), "pipe")
}

func openNull() (int, error) {
	return quietAt(unix.SYS_OPENAT, unix.AT_FDCWD, os.DevNull, unix.O_RDWR|unix.O_CLOEXEC)
}

func checkDir(dir string) error {
	if quietStat(dir).Mode&unix.S_IFMT != unix.S_IFDIR {
		return wire.Errorf(wire.CodeInvalid, "cwd %q does not exist, or is not a directory", dir)
	}
	return nil
}

func findProgram(name, searchPath, dir string) (string, error) {
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		candidates = nil
		for folder := range strings.SplitSeq(searchPath, ":") {
			candidates = append(candidates, path.Join(folder, name))
		}
	}
	for _, candidate := range candidates {
		if !path.IsAbs(candidate) {
			candidate = path.Join(dir, candidate)
		}
		if mode := quietStat(candidate).Mode; mode&unix.S_IFMT != unix.S_IFDIR && mode&0o111 != 0 {
			return candidate, nil
		}
	}
	return "", wire.Errorf(wire.CodeInvalid, "%s: command not found", name)
}
