package container

import (
	"errors"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
)

// Snapshot implements isolation.Driver. It saves the writable layer while the machine is frozen.
func (d *Driver) Snapshot(place *footprint.Footprint, shape isolation.Shape, dir string, how isolation.Save) (err error) {
	defer func() {
		if how.End {
			if agent, err := place.Process(); err == nil {
				agent.Kill()
				agent.Close()
			}
		}
		if how.End || !how.Suspended {
			err = errors.Join(err, place.Cgroup.Thaw())
		}
	}()
	if !how.FilesOnly {
		return fault.New(fault.Conflict, "the tier container pauses to disk only")
	}
	if err := place.Cgroup.FreezeAndWait(); err != nil {
		return err
	}
	disk, ids, err := reopenDisk(place)
	if err != nil {
		return err
	}
	defer disk.Close()
	return saveLayer(int(disk.Fd()), shape.Disk, ids, dir)
}

// Suspend implements isolation.Driver.
func (d *Driver) Suspend(place *footprint.Footprint, _ isolation.Shape, suspended bool) error {
	if suspended {
		return place.Cgroup.FreezeAndWait()
	}
	return place.Cgroup.Thaw()
}

// HoldsFiles implements isolation.Driver.
func (d *Driver) HoldsFiles(name string) bool { return strings.HasPrefix(name, layerPrefix) }
