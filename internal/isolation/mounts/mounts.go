// Package mounts has the mounts that the tiers on a Linux kernel have in common.
package mounts

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Inert are the flags of a file system that holds only data.
const Inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// Masked tell any user of the host's devices, disks, keys or command line. The
// files that only the host's root may read, such as /proc/kcore, are masked as well.
var Masked = []string{
	"/proc/acpi", "/proc/asound", "/proc/cmdline", "/proc/diskstats", "/proc/fs", "/proc/interrupts", "/proc/kallsyms",
	"/proc/kcore", "/proc/key-users", "/proc/keys", "/proc/latency_stats", "/proc/modules", "/proc/partitions",
	"/proc/sched_debug", "/proc/scsi", "/proc/timer_list",
}

// Mount is one that has yet to be made.
type Mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

// New takes the arguments of the system call.
func New(source, target, kind string, flags uintptr, options string) Mount {
	return Mount{source, target, kind, flags, options}
}

// Bind shows source at target, with all that is mounted below it.
func Bind(source, target string) Mount { return New(source, target, "", unix.MS_BIND|unix.MS_REC, "") }

// ReadOnly changes the mount at target, which keeps no flags but these.
func ReadOnly(target string, flags uintptr) Mount {
	return New("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|flags, "")
}

// Make makes each in turn, and first its folder if there is no target.
func Make(all ...Mount) error {
	for _, m := range all {
		_ = os.MkdirAll(m.target, 0o755) // the mount says if it is missing
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mounting %s: %w", m.target, err)
		}
	}
	return nil
}

// MakeDev gives a root a /dev with terminals, shared memory and the usual links, but no device.
// A sharedSize of zero leaves that to the kernel.
func MakeDev(root string, execShared bool, sharedSize int64) error {
	sharedFlags, sharedOptions := uintptr(Inert), "mode=1777"
	if execShared {
		sharedFlags &^= unix.MS_NOEXEC
	}
	if sharedSize > 0 {
		sharedOptions += fmt.Sprint(",size=", sharedSize)
	}
	err := Make(
		New("dev", root+"/dev", "tmpfs", unix.MS_NOSUID|unix.MS_NOEXEC, "mode=755,size=64k"),
		New("devpts", root+"/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=666,mode=620,gid=5"),
		New("shm", root+"/dev/shm", "tmpfs", sharedFlags, sharedOptions),
	)
	if err != nil {
		return err
	}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	} {
		err = errors.Join(err, os.Symlink(target, root+"/dev/"+name))
	}
	return err
}
