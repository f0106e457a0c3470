package gvisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// VolumeRuntime is runsc with package gofer as its file server. It starts only machines that have volumes.
	VolumeRuntime = "caisson-runsc"

	// The file server has these at GoferMount. HeldFile lists the files of
	// volumes that a snapshot has open, and HeldSocket answers with that list.
	HeldFile   = "volumes.json"
	HeldSocket = "volumes.sock"

	exchangeDir = "gofer"
	maxHeld     = 128 << 20
)

// addVolumes mounts them at fixed places, from which the agent moves them. So
// runsc, on the host, never sees a path that a caller chose. A restore does not
// compare their sources.
func addVolumes(spec *specs.Spec, mounts []isolation.Mount) {
	var placements []wire.Placement
	for i, mount := range mounts {
		at := fmt.Sprint(wire.VolumeStage, "/", i)
		// With no cache, the kernel holds only the names that are in use. With a
		// handle for each open, a reader can map a file that another writes.
		options := []string{"bind", "nosuid", "dcache=0", "disable_file_handle_sharing"}
		if mount.ReadOnly {
			options = append(options, "ro")
		}
		spec.Mounts = append(spec.Mounts, specs.Mount{Destination: at, Type: "bind", Source: mount.Dir, Options: options})
		placements = append(placements, wire.Placement{From: at, To: mount.Path})
	}
	encoded, _ := json.Marshal(placements) // they are strings
	spec.Process.Env = append(spec.Process.Env, wire.VolumesVariable+"="+string(encoded))
}

// prepareExchange makes the folder that the driver shares with the file server, and mounts it at GoferMount.
func prepareExchange(spec *specs.Spec, place *footprint.Footprint, from isolation.Origin) error {
	dir := filepath.Join(place.Dir, exchangeDir)
	for i, mount := range spec.Mounts {
		if mount.Destination == GoferMount {
			spec.Mounts[i].Source, spec.Mounts[i].Options = dir, []string{"bind"}
		} else if mount.Type == "bind" && !filepath.IsAbs(mount.Source) {
			return fmt.Errorf("the volume at %s has no folder on the host", mount.Destination)
		}
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	uid, gid := isolation.VolumeOwner()
	if from.Memory {
		held, err := os.ReadFile(filepath.Join(from.Dir, HeldFile))
		if err != nil {
			return err
		}
		copied := filepath.Join(dir, HeldFile)
		if err := errors.Join(os.WriteFile(copied, held, 0o600), os.Chown(copied, uid, gid)); err != nil {
			return err
		}
	}
	return os.Chown(dir, uid, gid)
}

// withVolumesSaved runs a checkpoint into dir, and adds which files of volumes the guest then had open.
func (d *Driver) withVolumesSaved(place *footprint.Footprint, shape isolation.Shape, dir string, how isolation.Save, checkpoint func() error) (err error) {
	if len(shape.Mounts) == 0 || how.FilesOnly {
		return checkpoint()
	}
	// The list must be of the checkpoint's very moment.
	if err := d.Suspend(place, shape, true); err != nil {
		return err
	}
	if !how.End && !how.Suspended {
		defer func() { err = errors.Join(err, d.Suspend(place, shape, false)) }()
	}
	held, err := askWhatIsHeld(place)
	if err != nil {
		return fmt.Errorf("asking the file server which files are open: %w", err)
	}
	if err := checkRemoved(place, held); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, HeldFile), held, 0o600); err != nil {
		return err
	}
	return checkpoint()
}

func askWhatIsHeld(place *footprint.Footprint) ([]byte, error) {
	// The file server can write to that folder, so a link there is not followed.
	socket, err := unix.Open(filepath.Join(place.Dir, exchangeDir, HeldSocket), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(socket)
	conn, err := net.Dial("unix", descriptorPath(socket))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	return io.ReadAll(io.LimitReader(conn, maxHeld))
}

// checkRemoved refuses a checkpoint that would run the machine out of memory.
// gVisor reads each removed file that is open into memory, and a restore has it there twice.
func checkRemoved(place *footprint.Footprint, held []byte) error {
	var list struct{ Removed int64 }
	if err := json.Unmarshal(held, &list); err != nil {
		return fmt.Errorf("the file server's list of open files: %w", err)
	}
	room, err := place.Cgroup.MemoryLimit()
	if most := room / 10; err == nil && list.Removed > most {
		return fault.New(fault.Conflict, "the sandbox holds %d MiB of files open that it has removed from volumes, and its memory can be saved with at most %d MiB: "+
			"close them, or save only its files", list.Removed>>20, most>>20)
	}
	return nil
}
