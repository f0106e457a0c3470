package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// placeVolumes moves volumes from where the runtime has mounted them. It comes
// after the other mounts, which would hide them, and before the root is made read-only.
func placeVolumes() error {
	encoded, some := os.LookupEnv(wire.VolumesVariable)
	if !some {
		return nil
	}
	var placements []wire.Placement
	if err := errors.Join(json.Unmarshal([]byte(encoded), &placements), os.Unsetenv(wire.VolumesVariable)); err != nil {
		return err
	}
	for _, p := range placements {
		if err := placeVolume(p); err != nil {
			return fmt.Errorf("%s%w", wire.MountFailure(p.To), err)
		}
	}
	return os.RemoveAll(wire.VolumeStage)
}

func placeVolume(p wire.Placement) error {
	if err := makeMountPoint(p.To); err != nil {
		return err
	}
	// Before a boot from saved files, a guest could have put a link on the way.
	to, err := filepath.EvalSymlinks(p.To)
	if err != nil {
		return err
	}
	if reserved := wire.ReservedPath(to); reserved != "" {
		return fmt.Errorf("a link leads from there to %s", reserved)
	}
	if err := unix.Mount(p.From, to, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return unix.Unmount(p.From, 0)
}

// makeMountPoint gives each new folder its parent's owner, so that those in a home are the user's.
func makeMountPoint(dir string) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	if err := makeMountPoint(filepath.Dir(dir)); err != nil {
		return err
	}
	parent, err := os.Stat(filepath.Dir(dir))
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	owner := parent.Sys().(*syscall.Stat_t)
	return os.Chown(dir, int(owner.Uid), int(owner.Gid))
}
