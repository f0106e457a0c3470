package supervisor

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/channel"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	root          = "/sandbox"
	enterArgument = "enter-sandbox"
	inert         = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
)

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

func findDisks(boot channel.Boot) (image, agent, layer string) {
	paths, _ := filepath.Glob("/dev/vd?")
	for _, path := range paths {
		if readOnly, _ := os.ReadFile("/sys/block/" + filepath.Base(path) + "/ro"); bytes.HasPrefix(readOnly, []byte("0")) {
			layer = path
		} else if disk, err := os.Open(path); err == nil {
			switch block, _ := channel.Superblock(disk); {
			case bytes.Equal(block, boot.Image):
				image = path
			case bytes.Equal(block, boot.Agent):
				agent = path
			}
			disk.Close()
		}
	}
	return image, agent, layer
}

func mountRoot(boot channel.Boot) error {
	unix.Umask(0)
	image, agent, layer := findDisks(boot)
	err := mountAll([]mount{
		{image, "/image", "erofs", unix.MS_RDONLY, ""},
		{layer, "/layer", "ext4", unix.MS_NOATIME, "noinit_itable,discard,no_prefetch_block_bitmaps"},
	})
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll("/layer/upper", 0o755), os.MkdirAll("/layer/work", 0o700)); err != nil {
		return err
	}
	rootFlags, sharedFlags := uintptr(unix.MS_NODEV|unix.MS_NOATIME), uintptr(inert)
	if !boot.Sudo {
		rootFlags |= unix.MS_NOSUID
	}
	if boot.ExecTmp {
		sharedFlags &^= unix.MS_NOEXEC
	}
	err = mountAll([]mount{
		{"overlay", root, "overlay", rootFlags, "lowerdir=/image,upperdir=/layer/upper,workdir=/layer/work,redirect_dir=on"},
		{agent, root + wire.AgentDir, "erofs", unix.MS_RDONLY, ""},
		{"sysfs", root + "/sys", "sysfs", unix.MS_RDONLY | inert, ""},
		{"dev", root + "/dev", "tmpfs", unix.MS_NOSUID | unix.MS_NOEXEC, "mode=755,size=64k"},
		{"devpts", root + "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "newinstance,ptmxmode=666,mode=620,gid=5"},
		{"shm", root + "/dev/shm", "tmpfs", sharedFlags, "mode=1777"},
	})
	if err != nil {
		return err
	}
	// The disks and the ports to the host are left out, and root cannot make a device.
	for name, number := range map[string]uint64{
		"null": unix.Mkdev(1, 3), "zero": unix.Mkdev(1, 5), "full": unix.Mkdev(1, 7),
		"random": unix.Mkdev(1, 8), "urandom": unix.Mkdev(1, 9), "tty": unix.Mkdev(5, 0),
	} {
		err = errors.Join(err, unix.Mknod(root+"/dev/"+name, unix.S_IFCHR|0o666, int(number)))
	}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	} {
		err = errors.Join(err, os.Symlink(target, root+"/dev/"+name))
	}
	return err
}

// enter becomes the agent, as the first process of its namespaces.
func enter(args []string) error {
	mounts := []mount{{"proc", root + "/proc", "proc", inert, ""}, {workCgroup, root + cgroupRoot, "", unix.MS_BIND, ""}}
	// Through these, the sandbox's root could have the kernel run a program with every capability.
	for _, name := range []string{"sys", "sysrq-trigger", "irq", "bus"} {
		if _, err := os.Stat("/proc/" + name); err == nil {
			path := root + "/proc/" + name
			mounts = append(mounts, mount{path, path, "", unix.MS_BIND, ""}, mount{"", path, "", unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY | inert, ""})
		}
	}
	// An initramfs cannot be pivoted away from, only covered.
	if err := errors.Join(mountAll(mounts), unix.Chdir(root), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), unix.Chdir("/")); err != nil {
		return err
	}
	program := wire.AgentDir + "/caisson-guest"
	return unix.Exec(program, append([]string{program}, args...), nil)
}
