package supervisor

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/channel"
	"github.com/caisson-sandbox/caisson/internal/isolation/mounts"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	root          = "/sandbox"
	enterArgument = "enter-sandbox"
)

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
	err := mounts.Make(
		mounts.New(image, "/image", "erofs", unix.MS_RDONLY, ""),
		mounts.New(layer, "/layer", "ext4", unix.MS_NOATIME, "noinit_itable,discard,no_prefetch_block_bitmaps"),
	)
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll("/layer/upper", 0o755), os.MkdirAll("/layer/work", 0o700)); err != nil {
		return err
	}
	rootFlags := uintptr(unix.MS_NODEV | unix.MS_NOATIME)
	if !boot.Sudo {
		rootFlags |= unix.MS_NOSUID
	}
	err = mounts.Make(
		mounts.New("overlay", root, "overlay", rootFlags, "lowerdir=/image,upperdir=/layer/upper,workdir=/layer/work,redirect_dir=on"),
		mounts.New(agent, root+wire.AgentDir, "erofs", unix.MS_RDONLY, ""),
		mounts.New("sysfs", root+"/sys", "sysfs", unix.MS_RDONLY|mounts.Inert, ""),
	)
	if err == nil {
		err = mounts.MakeDev(root, boot.ExecTmp, 0)
	}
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
	return err
}

// enter becomes the agent, as the first process of its namespaces.
func enter(args []string) error {
	own := []mounts.Mount{mounts.New("proc", root+"/proc", "proc", mounts.Inert, ""), mounts.Bind(workCgroup, root+cgroupRoot)}
	// Through these, the sandbox's root could have the kernel run a program with every capability.
	for _, name := range []string{"sys", "sysrq-trigger", "irq", "bus"} {
		if _, err := os.Stat("/proc/" + name); err == nil {
			path := root + "/proc/" + name
			own = append(own, mounts.Bind(path, path), mounts.ReadOnly(path, mounts.Inert))
		}
	}
	// An initramfs cannot be pivoted away from, only covered.
	if err := errors.Join(mounts.Make(own...), unix.Chdir(root), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), unix.Chdir("/")); err != nil {
		return err
	}
	program := wire.AgentDir + "/caisson-guest"
	return unix.Exec(program, append([]string{program}, args...), nil)
}
