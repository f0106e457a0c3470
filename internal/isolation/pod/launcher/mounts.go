package launcher

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const cpusDir = "/sys/devices/system/cpu"

// maskedInProc tell any user of the node's devices, disks, keys or command line.
var maskedInProc = []string{
	"acpi", "asound", "cmdline", "diskstats", "fs", "interrupts", "kallsyms", "kcore", "key-users", "keys",
	"latency_stats", "modules", "partitions", "sched_debug", "scsi", "timer_list",
}

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func mountAll(mounts []mount) error {
	for _, m := range mounts {
		_ = os.MkdirAll(m.target, 0o755) // the mount says if it is missing
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mounting %s: %w", m.target, err)
		}
	}
	return nil
}

func bind(source, target string) mount {
	return mount{source, target, "", unix.MS_BIND | unix.MS_REC, ""}
}

func readOnly(target string, flags uintptr) mount {
	return mount{"", target, "", unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY | flags, ""}
}

// enterRoot leaves the mount namespace with nothing of the pod's but the description of the CPUs.
func enterRoot(boot protocol.Boot) error {
	for _, dir := range []string{"/proc", "/sys", "/dev", "/opt", wire.AgentDir} {
		if info, err := os.Lstat(rootDir + dir); err == nil && !info.IsDir() {
			return fmt.Errorf("the template's %s is not a folder", dir)
		}
	}
	sharedFlags := uintptr(inert)
	if boot.ExecTmp {
		sharedFlags &^= unix.MS_NOEXEC
	}
	err := mountAll([]mount{
		{"", "/", "", unix.MS_REC | unix.MS_PRIVATE, ""},
		bind(rootDir, rootDir),
		bind(agentDir, rootDir+wire.AgentDir), readOnly(rootDir+wire.AgentDir, unix.MS_NODEV),
		{"proc", rootDir + "/proc", "proc", inert, ""},
		{"sys", rootDir + "/sys", "tmpfs", inert, "mode=755,size=64k"},
		bind(cpusDir, rootDir+cpusDir),
		{"dev", rootDir + "/dev", "tmpfs", unix.MS_NOSUID | unix.MS_NOEXEC, "mode=755,size=64k"},
		{"devpts", rootDir + "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "newinstance,ptmxmode=666,mode=620,gid=5"},
		{"shm", rootDir + "/dev/shm", "tmpfs", sharedFlags, fmt.Sprint("mode=1777,size=", boot.Memory/2)},
	})
	if err == nil {
		// The agent needs an empty folder there.
		err = errors.Join(os.MkdirAll(rootDir+"/sys/fs/cgroup", 0o755), addDevices(), confineProc(), mountAll([]mount{readOnly(rootDir+"/sys", inert)}))
	}
	if err != nil {
		return err
	}
	if err := errors.Join(unix.Chdir(rootDir), unix.PivotRoot(".", ".")); err != nil {
		return fmt.Errorf("changing the root: %w", err)
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"))
}

func addDevices() (err error) {
	for _, name := range []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"} {
		err = errors.Join(err, os.WriteFile(rootDir+name, nil, 0o666), mountAll([]mount{bind(name, rootDir+name)}))
	}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	} {
		err = errors.Join(err, os.Symlink(target, rootDir+"/dev/"+name))
	}
	return err
}

func confineProc() error {
	const proc = rootDir + "/proc/"
	// Seccomp cannot read the flags of clone3. The setting is this user namespace's own, and gVisor lacks it.
	if err := set(proc+"sys/user/max_user_namespaces", "0"); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	mounts := []mount{bind(proc+"sys", proc+"sys"), readOnly(proc+"sys", inert)}
	for _, name := range maskedInProc {
		if info, err := os.Stat(proc + name); err == nil && info.IsDir() {
			mounts = append(mounts, mount{"mask", proc + name, "tmpfs", unix.MS_RDONLY | inert, ""})
		} else if err == nil {
			mounts = append(mounts, bind(os.DevNull, proc+name))
		}
	}
	return mountAll(mounts)
}
