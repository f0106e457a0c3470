package container

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	loopControl = "/dev/loop-control"
	blockSize   = 4096
	// attachTries allows for other programs that take the free device first.
	attachTries = 100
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
