package supervisor

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/channel"
)

const (
	cgroupRoot    = "/sys/fs/cgroup"
	sandboxCgroup = cgroupRoot + "/sandbox"
	agentCgroup   = sandboxCgroup + "/agent"
	// workCgroup is where the agent puts all that it starts. Running out of memory there kills nothing else.
	workCgroup = sandboxCgroup + "/work"
	// reservedMemory is kept from workCgroup, for the agent and for the kernel's buffers.
	reservedMemory = 24 << 20
	openFiles      = 65536
	socketBuffer   = 512 << 10
)

// sandbox is the agent and all that it starts.
type sandbox struct {
	agent *os.File
	tun   *tun
}

func startSandbox(boot channel.Boot) (*sandbox, error) {
	device, err := openTun(boot.Address, boot.MTU)
	if err != nil {
		return nil, fmt.Errorf("setting up the network: %w", err)
	}
	if err := mountRoot(boot); err != nil {
		return nil, err
	}
	if err := errors.Join(tune(boot), makeCgroups()); err != nil {
		return nil, err
	}
	agent, err := startAgent(boot)
	if err != nil {
		return nil, fmt.Errorf("starting the agent: %w", err)
	}
	return &sandbox{agent, device}, nil
}

func tune(boot channel.Boot) error {
	err := errors.Join(
		unix.Sethostname([]byte("sandbox")),
		syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: openFiles, Max: openFiles}),
		unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}),
		// The agent's cgroup counts processes, and the kernel's own bounds follow the size of memory.
		unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}),
		set("/proc/sys/kernel/threads-max", "131072"),
		set("/proc/sys/fs/inotify/max_user_watches", "131072"),
		set("/proc/sys/fs/inotify/max_user_instances", "1024"),
		set("/proc/sys/vm/overcommit_memory", "1"),
		set("/proc/sys/net/ipv4/ping_group_range", "0 65535"),
	)
	if !boot.Sudo {
		// In one, a user could mount a place that is writable and lets programs run.
		err = errors.Join(err, set("/proc/sys/user/max_user_namespaces", "0"))
	}
	return err
}

func makeCgroups() error {
	debug.FreeOSMemory()
	var memory unix.Sysinfo_t
	if err := unix.Sysinfo(&memory); err != nil {
		return err
	}
	const controllers = "+pids +memory"
	limit := memory.Freeram*uint64(memory.Unit) - reservedMemory
	return errors.Join(
		set(cgroupRoot+"/cgroup.subtree_control", controllers),
		os.MkdirAll(agentCgroup, 0o755), os.MkdirAll(workCgroup, 0o755),
		set(sandboxCgroup+"/cgroup.subtree_control", controllers),
		set(workCgroup+"/memory.max", strconv.FormatUint(limit, 10)),
		preventThrashing(limit),
	)
}

func startAgent(boot channel.Boot) (*os.File, error) {
	// Unlike a stream, this kind of socket can report the end of one session and carry another.
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[1])
	for _, fd := range pair {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, socketBuffer); err != nil {
			return nil, err
		}
	}
	cgroup, err := unix.Open(agentCgroup, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(cgroup)
	pid, err := syscall.ForkExec(Path, []string{
		Path, enterArgument, "--microvm",
		fmt.Sprint("--read-only-root=", boot.ReadOnlyRoot), fmt.Sprint("--sudo=", boot.Sudo), fmt.Sprint("--exec-tmp=", boot.ExecTmp),
	}, &syscall.ProcAttr{
		Files: []uintptr{uintptr(pair[1]), 1, 2},
		Sys:   &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS, UseCgroupFD: true, CgroupFD: cgroup},
	})
	if err != nil {
		return nil, err
	}
	go func() {
		var status unix.WaitStatus
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			_, err = unix.Wait4(pid, &status, 0, nil)
		}
		fmt.Fprintf(os.Stderr, "caisson-vm: the agent has ended, with status %#x\n", status)
		_ = unix.IoctlSetInt(2, unix.TCSBRK, 1) // waits for the console
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	}()
	// Not the agent's end, which its runtime would claim for os.Stdin.
	err = unix.SetNonblock(pair[0], true)
	return os.NewFile(uintptr(pair[0]), "agent"), err
}

func (*sandbox) freeze(patience time.Duration) error {
	err := set(sandboxCgroup+"/cgroup.freeze", "1")
	for deadline := time.Now().Add(patience); err == nil; time.Sleep(time.Millisecond) {
		var events []byte
		if events, err = os.ReadFile(sandboxCgroup + "/cgroup.events"); bytes.Contains(events, []byte("frozen 1")) {
			break
		}
		if time.Now().After(deadline) {
			break // one that is stuck in the kernel stops before it leaves it
		}
	}
	return err
}

func (*sandbox) thaw() error { return set(sandboxCgroup+"/cgroup.freeze", "0") }
