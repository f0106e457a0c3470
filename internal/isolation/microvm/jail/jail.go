// Package jail starts a monitor in namespaces of its own, on a root in memory
// that holds only the files that it is given.
package jail

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	startArgument, insideArgument = "start", "inside"
	// InputFD is inherited beside the standard descriptors, and OutputFD is a copy of stdout.
	InputFD, OutputFD = 3, 4
	reportFD          = 5
	// SocketDir is the one folder of its root that a monitor needs to write to.
	SocketDir = "/run"
	// rootOptions leave room for a copy of Firecracker, which its jailer makes.
	rootOptions = "mode=755,size=64m,nr_inodes=256"
)

// Spec is a monitor to start.
type Spec struct {
	// Dir is an empty folder. What is mounted on it is seen only by the monitor.
	Dir     string   `json:"dir"`
	PIDFile string   `json:"pidFile"`
	Binds   []Bind   `json:"binds"`
	Argv    []string `json:"argv"`
	// Shared, if set, is the one of Binds that the monitor insists on opening for writing, and never may write to.
	Shared string `json:"shared"`
	// Jailer is set if Argv picks a root below Dir, where it starts, and gives up privilege by itself.
	Jailer bool `json:"jailer"`
	KVM    bool `json:"kvm"`
	UID    int  `json:"uid"`
	GID    int  `json:"gid"`
}

// Bind is a file or a folder of the host, at a path below Dir.
type Bind struct {
	From     string `json:"from"`
	To       string `json:"to"`
	Writable bool   `json:"writable"`
}

// Arguments returns those of Main.
func (s Spec) Arguments() []string {
	encoded, _ := json.Marshal(s) // it is plain data
	return []string{startArgument, string(encoded)}
}

// Main returns once the monitor's program has been loaded, and leaves it running.
func Main(args []string) error {
	var spec Spec
	if len(args) != 2 || json.Unmarshal([]byte(args[1]), &spec) != nil {
		return errors.New("caisson starts this program; it is not for running by hand")
	}
	if args[0] == insideArgument {
		// With whatever the server was itself started with.
		_ = unix.CloseRange(reportFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
		unix.CloseOnExec(reportFD)
		err := spec.become()
		_, _ = unix.Write(reportFD, []byte(err.Error()))
		os.Exit(1)
	}
	report, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	pid, err := syscall.ForkExec("/proc/self/exe", []string{os.Args[0], insideArgument, args[1]}, &syscall.ProcAttr{
		Files: []uintptr{0, 1, 2, InputFD, 1, theirs.Fd()},
		Sys: &syscall.SysProcAttr{
			Setsid: true, Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
		},
	})
	if err != nil {
		return fmt.Errorf("making namespaces: %w", err)
	}
	theirs.Close()
	if err := os.WriteFile(spec.PIDFile, []byte(strconv.Itoa(pid)), 0o600); err != nil {
		return errors.Join(err, unix.Kill(pid, unix.SIGKILL))
	}
	failure, err := io.ReadAll(report)
	if len(failure) > 0 {
		return errors.New(string(failure))
	}
	return err
}

// become returns only on failure.
func (s Spec) become() error {
	runtime.LockOSThread() // capabilities are a thread's
	unix.Umask(0o022)
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	if err := unix.Mount("jail", s.Dir, "tmpfs", unix.MS_NOSUID, rootOptions); err != nil {
		return fmt.Errorf("mounting the root: %w", err)
	}
	for _, bind := range s.Binds {
		if err := s.bind(bind, unix.MS_NODEV); err != nil {
			return fmt.Errorf("binding %s: %w", bind.From, err)
		}
	}
	if err := unix.Chdir(s.Dir); err != nil {
		return err
	}
	if !s.Jailer {
		if err := s.confine(); err != nil {
			return err
		}
	}
	if err := errors.Join(unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
		return err
	}
	if s.Shared != "" {
		if err := substitute(s.Shared); err != nil {
			return fmt.Errorf("opening %s: %w", s.Shared, err)
		}
	}
	return fmt.Errorf("starting %s: %w", s.Argv[0], unix.Exec(s.Argv[0], s.Argv, nil))
}

func (s Spec) bind(b Bind, flags uintptr) error {
	info, err := os.Stat(b.From)
	if err != nil {
		return err
	}
	target := filepath.Join(s.Dir, b.To)
	if info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else if err = os.MkdirAll(filepath.Dir(target), 0o755); err == nil {
		err = os.WriteFile(target, nil, 0o600)
	}
	var source unix.Statfs_t
	if err = errors.Join(err, unix.Mount(b.From, target, "", unix.MS_BIND|unix.MS_REC, ""), unix.Statfs(target, &source)); err != nil {
		return err
	}
	if !b.Writable {
		flags |= unix.MS_RDONLY
	}
	// In a user namespace, a flag that is left out makes the call fail.
	flags |= uintptr(source.Flags) & (unix.MS_RDONLY | unix.MS_NODEV | unix.MS_NOEXEC)
	return unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NOSUID|flags, "")
}

// confine does for QEMU what its jailer does for Firecracker.
func (s Spec) confine() error {
	sockets := filepath.Join(s.Dir, SocketDir)
	err := errors.Join(
		s.bind(Bind{From: "/dev/null", To: "/dev/null", Writable: true}, 0),
		s.bind(Bind{From: "/dev/urandom", To: "/dev/urandom"}, 0),
		s.provideKVM(), os.MkdirAll(sockets, 0o755), os.Chown(sockets, s.UID, s.GID),
	)
	if err != nil {
		return fmt.Errorf("furnishing the root: %w", err)
	}
	if err := errors.Join(unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/")); err != nil {
		return fmt.Errorf("entering the root: %w", err)
	}
	if os.Geteuid() == 0 {
		for capability := uintptr(0); unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0) == nil; {
			capability++
		}
		err = errors.Join(syscall.Setgroups(nil), syscall.Setgid(s.GID), syscall.Setuid(s.UID))
	}
	var none [2]unix.CapUserData
	if err = errors.Join(err, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])); err != nil {
		return fmt.Errorf("dropping privileges: %w", err)
	}
	return nil
}

// provideKVM gives a root server's monitor a device of its own, since the host's is seldom open to all.
func (s Spec) provideKVM() error {
	const path = "/dev/kvm"
	switch {
	case !s.KVM:
		return nil
	case os.Geteuid() != 0:
		return s.bind(Bind{From: path, To: path, Writable: true}, 0)
	}
	var device unix.Stat_t
	target := filepath.Join(s.Dir, path)
	return errors.Join(unix.Stat(path, &device), unix.Mknod(target, unix.S_IFCHR|0o600, int(device.Rdev)), os.Chown(target, s.UID, s.GID))
}

// substitute opens a file read-only as stdin, and has open(O_RDWR) return that.
//
// QEMU opens saved memory for writing even to map it privately, and with such a descriptor one
// that a guest had taken over could change what other sandboxes run. All else that it opens has
// O_CLOEXEC. The filter only steers it: what protects the file is its read-only mount.
func substitute(path string) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	const (
		load, unless, verdict = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
		call, thirdArgument   = 0, 32
	)
	filter := []unix.SockFilter{
		{Code: load, K: call},
		{Code: unless, K: unix.SYS_OPENAT, Jf: 3},
		{Code: load, K: thirdArgument},
		{Code: unless, K: unix.O_RDWR, Jf: 1},
		{Code: verdict, K: unix.SECCOMP_RET_ERRNO}, // an error number of zero is a result of zero
		{Code: verdict, K: unix.SECCOMP_RET_ALLOW},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(program))); errno != 0 {
		return errno
	}
	return unix.Dup3(fd, 0, 0)
}
