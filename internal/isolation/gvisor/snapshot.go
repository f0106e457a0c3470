package gvisor

import (
	"os"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/shim"
)

const (
	snapshotTimeout = 10 * time.Minute
	// filesPrefix starts the names of the files that hold the writable layer.
	// They stand apart from memory, so that they can be read without gVisor.
	filesPrefix = "fs"
)

// Snapshot implements isolation.Driver.
func (d *Driver) Snapshot(place *footprint.Footprint, shape isolation.Shape, dir string, how isolation.Save) error {
	args := []string{"checkpoint", "--compression=none", "--fs-checkpoint-paths=" + filesPrefix + "=/"}
	if how.FilesOnly {
		args = []string{"fscheckpoint", "--path=" + filesPrefix + "=/"}
	}
	if !how.End {
		args = append(args, "--leave-running")
	}
	return d.withVolumesSaved(place, shape, dir, how, func() error {
		return d.control(place, shape, append(args, "--image-path="+dir)...)
	})
}

// Suspend implements isolation.Driver.
func (d *Driver) Suspend(place *footprint.Footprint, shape isolation.Shape, suspended bool) error {
	if suspended == (readState(place).Status == "paused") {
		return nil
	}
	if suspended {
		return d.control(place, shape, "pause")
	}
	return d.control(place, shape, "resume")
}

// HoldsFiles implements isolation.Driver.
func (d *Driver) HoldsFiles(name string) bool { return strings.HasPrefix(name, filesPrefix+"_") }

// control runs a command of runsc on a machine that has started.
func (d *Driver) control(place *footprint.Footprint, shape isolation.Shape, args ...string) error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	return d.runsc(place, shape, shim.Command{Timeout: snapshotTimeout, Files: []*os.File{null, null, null}}, args...)
}
