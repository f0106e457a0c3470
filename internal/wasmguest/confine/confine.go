// Package confine starts a process in namespaces of its own, and lets it give
// up all but the descriptors that it was given.
package confine

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	nobody         = 65534
	maxDescriptors = 128
	namespaces     = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
		unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
)

// Launch starts this program again, with the first so many descriptors, and
// does not wait for it. To the host it is this user, or nobody in place of root.
func Launch(argv []string, descriptors int, pidFile string) error {
	uid, gid := os.Geteuid(), os.Getegid()
	isRoot := uid == 0
	if isRoot {
		uid, gid = nobody, nobody
	}
	attr := &syscall.ProcAttr{Env: os.Environ(), Sys: &syscall.SysProcAttr{
		Setsid: true, Cloneflags: namespaces, GidMappingsEnableSetgroups: isRoot,
		UidMappings: []syscall.SysProcIDMap{{HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: gid, Size: 1}},
		Credential:  &syscall.Credential{NoSetGroups: !isRoot},
	}}
	for fd := range descriptors {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	pid, err := syscall.ForkExec("/proc/self/exe", argv, attr)
	if err != nil {
		return fmt.Errorf("starting a process in new namespaces: %w", err)
	}
	if err = os.WriteFile(pidFile, []byte(strconv.Itoa(pid)), 0o600); err != nil {
		_ = unix.Kill(pid, unix.SIGKILL) // it is our child, so the number is still its own
	}
	return err
}

// Limits are in bytes. A zero Data is no limit.
type Limits struct{ FileSize, Data int64 }

// Enter confines the process that Launch started. Afterwards it can name no
// file, make no socket and start no process.
func Enter(limits Limits) error {
	if os.Getpid() != 1 {
		return errors.New("caisson starts this program; it is not for running by hand")
	}
	for _, step := range []struct {
		what string
		do   func() error
	}{
		{"emptying the root", emptyRoot},
		{"setting limits", limits.apply},
		{"dropping privileges", dropPrivileges},
		{"installing the seccomp filter", installFilter},
	} {
		if err := step.do(); err != nil {
			return fmt.Errorf("%s: %w", step.what, err)
		}
	}
	// A runtime that only pretends to filter must not go unnoticed.
	if _, err := unix.Open("/", unix.O_PATH, 0); !errors.Is(err, refusal) {
		return errors.New("the seccomp filter has no effect")
	}
	return nil
}

func emptyRoot() error {
	const anyFolder = "/proc"
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := unix.Mount("empty", anyFolder, "tmpfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=555"); err != nil {
		return err
	}
	if err := unix.Chdir(anyFolder); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"))
}

func (l Limits) apply() (err error) {
	wanted := map[int]int64{unix.RLIMIT_FSIZE: l.FileSize, unix.RLIMIT_NOFILE: maxDescriptors, unix.RLIMIT_CORE: 0}
	if l.Data > 0 {
		wanted[unix.RLIMIT_DATA] = l.Data
	}
	for resource, value := range wanted {
		var limit unix.Rlimit
		err = errors.Join(err, unix.Getrlimit(resource, &limit))
		limit.Max = min(limit.Max, uint64(value))
		err = errors.Join(err, unix.Setrlimit(resource, &unix.Rlimit{Cur: limit.Max, Max: limit.Max}))
	}
	return err
}

// dropPrivileges leaves the bounding set, which counts only in an exec.
func dropPrivileges() error {
	header, none := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, new([2]unix.CapUserData)
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(none)), 0)
	runtime.KeepAlive(header)
	runtime.KeepAlive(none)
	if errno != 0 {
		return errno
	}
	return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}
