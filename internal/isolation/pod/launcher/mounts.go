package launcher

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation/mounts"
	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const cpusDir = "/sys/devices/system/cpu"

// enterRoot leaves the mount namespace with nothing of the pod's but the description of the CPUs.
func enterRoot(boot protocol.Boot) error {
	for _, dir := range []string{"/proc", "/sys", "/dev", "/opt", wire.AgentDir} {
		if info, err := os.Lstat(rootDir + dir); err == nil && !info.IsDir() {
			return fmt.Errorf("the template's %s is not a folder", dir)
		}
	}
	err := mounts.Make(
		mounts.New("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""),
		mounts.Bind(rootDir, rootDir),
		mounts.Bind(agentDir, rootDir+wire.AgentDir), mounts.ReadOnly(rootDir+wire.AgentDir, unix.MS_NODEV),
		mounts.New("proc", rootDir+"/proc", "proc", mounts.Inert, ""),
		mounts.New("sys", rootDir+"/sys", "tmpfs", mounts.Inert, "mode=755,size=64k"),
		mounts.Bind(cpusDir, rootDir+cpusDir),
	)
	if err == nil {
		err = mounts.MakeDev(rootDir, boot.ExecTmp, boot.Memory/2)
	}
	if err == nil {
		// The agent needs an empty folder there.
		err = errors.Join(os.MkdirAll(rootDir+"/sys/fs/cgroup", 0o755), addDevices(), confineProc(), mounts.Make(mounts.ReadOnly(rootDir+"/sys", mounts.Inert)))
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
		err = errors.Join(err, os.WriteFile(rootDir+name, nil, 0o666), mounts.Make(mounts.Bind(name, rootDir+name)))
	}
	return err
}

func confineProc() error {
	const settings = rootDir + "/proc/sys"
	// Seccomp cannot read the flags of clone3. The setting is this user namespace's own, and gVisor lacks it.
	if err := set(settings+"/user/max_user_namespaces", "0"); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	covers := []mounts.Mount{mounts.Bind(settings, settings), mounts.ReadOnly(settings, mounts.Inert)}
	for _, path := range mounts.Masked {
		if info, err := os.Stat(rootDir + path); err == nil && info.IsDir() {
			covers = append(covers, mounts.New("mask", rootDir+path, "tmpfs", unix.MS_RDONLY|mounts.Inert, ""))
		} else if err == nil {
			covers = append(covers, mounts.Bind(os.DevNull, rootDir+path))
		}
	}
	return mounts.Make(covers...)
}
