package guest

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

type bootOptions struct {
	readOnlyRoot, sudo, execTmp bool
	unmount                     string
	container                   string
	microVM                     bool
	memory                      int64
}

const (
	// agentCapabilities let the agent act for a user, and stop what one runs.
	agentCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_KILL |
		1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID
	// rootCapabilities are what a package manager needs. Without SYS_ADMIN and
	// SYS_PTRACE, root cannot undo the mounts or reach into the agent.
	rootCapabilities = agentCapabilities | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID | 1<<unix.CAP_SETPCAP |
		1<<unix.CAP_SETFCAP | 1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_AUDIT_WRITE
)

// boot does all that needs privilege, and then gives that privilege up.
func boot(options bootOptions) (*jobs, *os.Root, error) {
	if catchSignals(); options.container == "" { // a pod's kernel may be any
		dropSpareHandlers()
	}
	unix.Umask(0o022)

	open := openJobs
	if options.container != "" {
		open = openContainerJobs
	}
	if options.microVM {
		open = openMicroVMJobs
	}
	jobs, err := open()
	if err != nil {
		return nil, nil, fmt.Errorf("preparing cgroups: %w", err)
	}
	settingsRoot, err := openSettingsRoot(cgroupMount)
	if err != nil {
		return nil, nil, fmt.Errorf("opening the root: %w", err)
	}
	if err := arrangeMounts(options); err != nil {
		return nil, nil, err
	}
	if options.container != "" {
		if err := installFilter(); err != nil {
			return nil, nil, err
		}
	}
	if err := dropPrivileges(options.sudo); err != nil {
		return nil, nil, fmt.Errorf("dropping privileges: %w", err)
	}
	return jobs, settingsRoot, nil
}

func arrangeMounts(options bootOptions) error {
	if options.unmount != "" {
		if err := unix.Unmount(options.unmount, 0); err != nil {
			return fmt.Errorf("unmounting %s: %w", options.unmount, err)
		}
	}
	// The runtime's /tmp is in memory. The root's own is on disk, under the disk limit.
	if err := unix.Unmount("/tmp", 0); err != nil && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("unmounting /tmp: %w", err)
	}
	if err := unix.Chmod("/tmp", 0o1777); err != nil {
		return fmt.Errorf("opening up /tmp: %w", err)
	}
	tmpFlags := uintptr(unix.MS_NOSUID | unix.MS_NODEV)
	if !options.execTmp {
		tmpFlags |= unix.MS_NOEXEC
	}
	if err := bindOntoItself("/tmp", tmpFlags); err != nil {
		return err
	}
	if options.readOnlyRoot {
		if err := bindOntoItself(wire.Home, unix.MS_NOSUID|unix.MS_NODEV); err != nil {
			return err
		}
	}
	if err := placeVolumes(); err != nil || !options.readOnlyRoot {
		return err
	}
	if options.container != "" {
		return remount("/", unix.MS_RDONLY|unix.MS_NODEV) // the host has locked the latter
	}
	return remount("/", unix.MS_RDONLY)
}

func bindOntoItself(dir string, flags uintptr) error {
	if err := unix.Mount(dir, dir, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("binding %s: %w", dir, err)
	}
	return remount(dir, flags)
}

func remount(dir string, flags uintptr) error {
	if err := unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_BIND|flags, ""); err != nil {
		return fmt.Errorf("remounting %s: %w", dir, err)
	}
	return nil
}

func dropPrivileges(sudo bool) error {
	var bounding, own uint32 = rootCapabilities, rootCapabilities
	if !sudo {
		bounding, own = 0, agentCapabilities
		if err := prctlAllThreads(unix.PR_SET_NO_NEW_PRIVS, 1); err != nil {
			return err
		}
	}
	for capability := range uintptr(unix.CAP_LAST_CAP + 1) {
		if uint64(bounding)&(1<<capability) != 0 {
			continue
		}
		// A drop stops every thread, and the runtime has made most already.
		if held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0); err == nil && held == 0 {
			continue
		}
		// EINVAL is a capability newer than the kernel.
		if err := prctlAllThreads(unix.PR_CAPBSET_DROP, capability); err != nil && !errors.Is(err, unix.EINVAL) {
			return err
		}
	}
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	sets := &[2]unix.CapUserData{{Effective: own, Permitted: own}}
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(sets)), 0)
	runtime.KeepAlive(header)
	runtime.KeepAlive(sets)
	if errno != 0 {
		return errno
	}
	return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}

func prctlAllThreads(option, argument uintptr) error {
	if _, _, errno := syscall.AllThreadsSyscall6(unix.SYS_PRCTL, option, argument, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
