package container

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
)

// The stage is a tmpfs over the node's empty folder, which the guest's root user
// can reach, in a namespace that lasts only until runc has taken the root from it.
const (
	imageDir = "image"
	agentDir = "agent"
	sysDir   = "sys"
	diskDir  = "disk"
	rootDir  = "root"
)

// These are on the disk.
const (
	upperDir    = "upper"
	workDir     = "work"
	ballastFile = "ballast"
)

const (
	// ballast is kept from the guest, so that the files of a full disk fit again when they are laid out anew.
	ballast = 1 << 20
	cpusDir = "/sys/devices/system/cpu"
	// overlayOptions keep the writable layer plain files, whiteouts and opaque folders.
	overlayOptions = "lowerdir=" + imageDir + ",upperdir=" + diskDir + "/" + upperDir + ",workdir=" + diskDir + "/" + workDir +
		",redirect_dir=nofollow,metacopy=off,index=off,xino=on,volatile"
)

// root is a mount namespace in which a machine's root is ready for runc.
type root struct {
	namespace *os.File
	ids       idRange
}

func (d *Driver) newRoot(place *footprint.Footprint, shape isolation.Shape, from isolation.Origin) (r root, err error) {
	device, err := d.newDisk(place, shape.Disk)
	if err != nil {
		return r, err
	}
	defer device.Close()
	r.ids = idsOf(device.number)
	disk, err := device.mountDetached("ext4", unix.MOUNT_ATTR_NOATIME, diskFlags...)
	if err != nil {
		return r, err
	}
	defer disk.Close()
	if err := fillDisk(int(disk.Fd()), r.ids, from); err != nil {
		return r, fmt.Errorf("filling the writable layer: %w", err)
	}
	image, err := d.mountImage(shape.Image, r.ids)
	if err != nil {
		return r, err
	}
	defer image.Close()
	agent, err := d.mountImage(shape.Agent, r.ids)
	if err != nil {
		return r, err
	}
	defer agent.Close()
	if r.namespace, err = inNewNamespace(unix.CLONE_NEWNS, func() error { return assemble(d.stage, image, agent, disk) }); err != nil {
		return r, fmt.Errorf("mounting the root: %w", err)
	}
	return r, nil
}

// mountImage shows an image's files as owned by the machine's IDs.
func (d *Driver) mountImage(path string, ids idRange) (*os.File, error) {
	users, err := d.users.get(ids, d.nsenter)
	if err != nil {
		return nil, err
	}
	mount, err := d.images.mount(path)
	if err != nil {
		return nil, err
	}
	idmap := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(users.Fd())}
	if err := unix.MountSetattr(int(mount.Fd()), "", unix.AT_EMPTY_PATH, idmap); err != nil {
		mount.Close()
		return nil, fmt.Errorf("mapping an image's owners: %w", err)
	}
	return mount, nil
}

// fillDisk makes the overlay's folders, with the files that the machine starts with.
func fillDisk(disk int, ids idRange, from isolation.Origin) error {
	if err := unix.Mkdirat(disk, workDir, 0o700); err != nil {
		return err
	}
	switch {
	case from.Tar != nil:
		return restoreLayer(disk, ids, newTarLayer(from.Tar))
	case from.Dir != "":
		saved, err := openSavedLayer(from.Dir)
		if err != nil {
			return err
		}
		defer saved.Close()
		return restoreLayer(disk, ids, saved)
	}
	return errors.Join(unix.Mkdirat(disk, upperDir, 0o755), unix.Fchmodat(disk, upperDir, 0o755, 0), unix.Fchownat(disk, upperDir, int(ids), int(ids), 0))
}

// assemble runs in a mount namespace of its own, with its own working folder and umask.
func assemble(stage string, image, agent, disk *os.File) error {
	unix.Umask(0o022)
	if err := unix.Mount("stage", stage, "tmpfs", unix.MS_NODEV|unix.MS_NOSUID, "mode=711"); err != nil {
		return err
	}
	if err := unix.Chdir(stage); err != nil {
		return err
	}
	// The guest's /sys has two mount points: for the CPUs, and for the agent while it boots.
	for _, dir := range []string{imageDir, agentDir, diskDir, rootDir, "." + cpusDir, sysDir + "/fs/cgroup"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	if err := errors.Join(moveMount(image, imageDir), moveMount(agent, agentDir), moveMount(disk, diskDir)); err != nil {
		return err
	}
	if err := unix.Mount("overlay", rootDir, "overlay", unix.MS_NODEV, overlayOptions); err != nil {
		return fmt.Errorf("the overlay: %w", err)
	}
	if fd, err := unix.Open(filepath.Join(diskDir, ballastFile), unix.O_CREAT|unix.O_WRONLY|unix.O_CLOEXEC, 0o600); err == nil {
		_ = unix.Fallocate(fd, 0, 0, ballast) // on a full disk it takes what is left
		unix.Close(fd)
	}
	// See Driver.runc.
	return unix.MountSetattr(unix.AT_FDCWD, "/sys/fs/cgroup", unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

func moveMount(mount *os.File, to string) error {
	return unix.MoveMount(int(mount.Fd()), "", unix.AT_FDCWD, to, unix.MOVE_MOUNT_F_EMPTY_PATH)
}
