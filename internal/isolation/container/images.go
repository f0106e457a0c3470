package container

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// imageIdle is how long an image stays mounted after a machine last started from it.
const imageIdle = 10 * time.Minute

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
