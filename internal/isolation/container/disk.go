package container

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
)

const (
	// diskFile records the number of a machine's loop device, for a later server.
	diskFile     = "disk"
	smallestDisk = 4 << 20
)

// diskFlags suit a disk that never outlives a crash.
var diskFlags = []string{"nobarrier", "noinit_itable", "no_prefetch_block_bitmaps", "noauto_da_alloc"}

// newDisk returns an empty ext4 file system in a nameless file. Only the host's
// kernel ever writes its blocks: a guest has no device, and a snapshot holds files.
func (d *Driver) newDisk(place *footprint.Footprint, size int64) (loop, error) {
	if size < smallestDisk {
		return loop{}, fault.New(fault.Invalid, "the tier container needs a disk of at least %dMiB", smallestDisk>>20)
	}
	blank, err := d.blanks.get(d.mkfs, size)
	if err != nil {
		return loop{}, err
	}
	file, err := d.host.ScratchFile()
	if err != nil {
		return loop{}, err
	}
	defer file.Close()
	if err := file.Truncate(size); err != nil {
		return loop{}, err
	}
	for _, part := range blank {
		if _, err := file.WriteAt(part.data, part.at); err != nil {
			return loop{}, err
		}
	}
	device, err := attach(file, os.O_RDWR, place.ID)
	if err != nil {
		return loop{}, err
	}
	if err := os.WriteFile(filepath.Join(place.Dir, diskFile), []byte(strconv.Itoa(device.number)), 0o600); err != nil {
		device.Close()
		return loop{}, err
	}
	return device, nil
}

// reopenDisk returns another mount of a running machine's disk, and the machine's IDs.
func reopenDisk(place *footprint.Footprint) (*os.File, idRange, error) {
	text, err := os.ReadFile(filepath.Join(place.Dir, diskFile))
	if err != nil {
		return nil, 0, err
	}
	number, err := strconv.Atoi(string(text))
	if err != nil {
		return nil, 0, err
	}
	device, err := openLoop(number, os.O_RDONLY)
	if err != nil {
		return nil, 0, err
	}
	defer device.Close()
	// While it is open, it cannot pass to another machine.
	if device.label() != place.ID {
		return nil, 0, errors.New("the machine has ended, and its disk with it")
	}
	mount, err := device.mountDetached("ext4", unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NOSYMFOLLOW, diskFlags...)
	return mount, idsOf(number), err
}

// blanks holds an empty file system of each size, as the few blocks of it that are not zeros.
type blanks struct {
	mu     sync.Mutex
	bySize map[int64][]blocks
}

type blocks struct {
	at   int64
	data []byte
}

func (b *blanks) get(mkfs string, size int64) ([]blocks, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if known := b.bySize[size]; known != nil {
		return known, nil
	}
	blank, err := format(mkfs, size)
	if err != nil {
		return nil, fmt.Errorf("making a file system: %w", err)
	}
	if b.bySize == nil {
		b.bySize = map[int64][]blocks{}
	}
	b.bySize[size] = blank
	return blank, nil
}

func format(mkfs string, size int64) (blank []blocks, _ error) {
	fd, err := unix.MemfdCreate("disk", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "disk")
	defer file.Close()
	if err := file.Truncate(size); err != nil {
		return nil, err
	}
	// The features are named in full, so that the host's mke2fs.conf has no say.
	command := exec.Command(mkfs, "-q", "-F", "-b", strconv.Itoa(blockSize), "-I", "256", "-i", "8192", "-m", "0",
		"-O", "none,extent,ext_attr,ea_inode,filetype,dir_index,dir_nlink,large_file,huge_file,extra_isize,flex_bg,uninit_bg,sparse_super,sparse_super2",
		"-E", "num_backup_sb=0,lazy_itable_init=1,nodiscard", "/proc/self/fd/3")
	command.ExtraFiles = []*os.File{file}
	if output, err := command.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, output)
	}
	written, err := dataExtents(fd, size)
	if err != nil {
		return nil, err
	}
	block, zeros := make([]byte, blockSize), make([]byte, blockSize)
	for _, part := range written {
		for at := part.Start; at < part.End; at += blockSize {
			n, err := file.ReadAt(block[:min(blockSize, part.End-at)], at)
			switch last := len(blank) - 1; {
			case err != nil:
				return nil, err
			case bytes.Equal(block[:n], zeros[:n]):
			case last >= 0 && blank[last].at+int64(len(blank[last].data)) == at:
				blank[last].data = append(blank[last].data, block[:n]...)
			default:
				blank = append(blank, blocks{at, bytes.Clone(block[:n])})
			}
		}
	}
	return blank, nil
}
