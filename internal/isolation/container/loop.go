package container

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	loopControl = "/dev/loop-control"
	blockSize   = 4096
	// attachTries allows for other programs that take the free device first.
	attachTries = 100
	// imageIdle is how long an image stays mounted after a machine last started from it.
	imageIdle = 10 * time.Minute
)

// loop is a block device over a file. It lets go of the file when it is neither open nor mounted.
type loop struct {
	*os.File
	number int
}

func openLoop(number, flags int) (loop, error) {
	device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), flags, 0)
	return loop{device, number}, err
}

var attaching sync.Mutex

// attach gives the device a label, and the access that backing was opened with.
func attach(backing *os.File, flags int, label string) (loop, error) {
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return loop{}, err
	}
	defer control.Close()
	config := &unix.LoopConfig{Fd: uint32(backing.Fd()), Size: blockSize, Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	copy(config.Info.File_name[:], label)
	attaching.Lock()
	defer attaching.Unlock()
	for try := 1; ; try++ {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return loop{}, fmt.Errorf("finding a loop device: %w", err)
		}
		device, err := openLoop(number, flags)
		if err == nil {
			if err = unix.IoctlLoopConfigure(int(device.Fd()), config); err == nil {
				return device, nil
			}
			device.Close()
		}
		if taken := errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENXIO); !taken || try == attachTries {
			return loop{}, fmt.Errorf("attaching a loop device: %w", err)
		}
	}
}

func (l loop) label() string {
	info, err := unix.IoctlLoopGetStatus64(int(l.Fd()))
	if err != nil {
		return ""
	}
	return unix.ByteSliceToString(info.File_name[:])
}

// mountDetached returns a mount that is in no namespace, and ends with its descriptor.
func (l loop) mountDetached(kind string, attributes int, flags ...string) (*os.File, error) {
	context, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("mounting %s: %w", kind, err)
	}
	defer unix.Close(context)
	err = unix.FsconfigSetString(context, "source", l.Name())
	for _, flag := range flags {
		err = errors.Join(err, unix.FsconfigSetFlag(context, flag))
	}
	if err == nil {
		err = unix.FsconfigCreate(context)
	}
	var mount int
	if err == nil {
		mount, err = unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, attributes|unix.MOUNT_ATTR_NODEV)
	}
	if err != nil {
		return nil, fmt.Errorf("mounting %s: %w", kind, err)
	}
	return os.NewFile(uintptr(mount), kind), nil
}

// images keeps EROFS files attached, so that the machines of one share its page cache.
// The kernel reads no image but those that Caisson has packed.
type images struct {
	mu     sync.Mutex
	byPath map[string]*image
}

type image struct {
	device loop
	// pin keeps the cache while no machine runs.
	pin  *os.File
	idle *time.Timer
}

// mount returns a new detached mount of an image, whose path names its digest.
func (all *images) mount(path string) (*os.File, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	known := all.byPath[path]
	if known == nil {
		var err error
		if known, err = openImage(path); err != nil {
			return nil, err
		}
		if all.byPath == nil {
			all.byPath = map[string]*image{}
		}
		all.byPath[path] = known
		known.idle = time.AfterFunc(imageIdle, func() { all.drop(path, known) })
	}
	known.idle.Reset(imageIdle)
	return known.mount()
}

func (all *images) drop(path string, old *image) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byPath[path] == old {
		delete(all.byPath, path)
		old.close()
	}
}

func openImage(path string) (*image, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	opened := new(image)
	if opened.device, err = attach(file, os.O_RDONLY, "caisson-image"); err != nil {
		return nil, err
	}
	if opened.pin, err = opened.mount(); err != nil {
		opened.close()
		return nil, err
	}
	return opened, nil
}

func (i *image) mount() (*os.File, error) {
	return i.device.mountDetached("erofs", unix.MOUNT_ATTR_RDONLY, "ro")
}

func (i *image) close() {
	i.pin.Close()
	i.device.Close()
}
