package migrate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/volume"
)

func (m *migration) ownVolumes() string { return filepath.Join(m.From.Data, "volumes") }

func (m *migration) checkVolumeDir() error {
	if len(m.from.volumes) == 0 {
		return nil
	}
	if m.VolumeDir == "" {
		return fmt.Errorf("the machine has volumes (%d): pass --volumes with the folder that the workers will share, or start the server and delete them", len(m.from.volumes))
	}
	if info, err := os.Stat(m.VolumeDir); err != nil || !info.IsDir() {
		return fmt.Errorf("--volumes %s must be a folder that exists, such as where the workers' file system is mounted", m.VolumeDir)
	}
	if isWithin(m.VolumeDir, m.From.Data) || isWithin(m.VolumeDir, m.ownVolumes()) {
		return errors.New("--volumes must be outside the data directory, in which nothing is changed")
	}
	if _, err := os.Lstat(filepath.Join(m.VolumeDir, volume.SharersDir)); err == nil {
		return fmt.Errorf("--volumes %s has %s, so a cluster's workers have used it: name an empty folder", m.VolumeDir, volume.SharersDir)
	}
	for _, v := range m.from.volumes {
		if _, err := os.Stat(filepath.Join(m.ownVolumes(), v.ID)); err != nil {
			return fmt.Errorf("the volume %s of team %s has no files: restore them, or start the server and delete it: %w", v.Name, v.Team, err)
		}
		if _, err := os.Lstat(filepath.Join(m.VolumeDir, v.ID)); err == nil && !m.interrupted {
			return fmt.Errorf("--volumes %s has %s already, which would be replaced: name an empty folder", m.VolumeDir, v.ID)
		}
	}
	if os.Geteuid() != 0 {
		m.note("the chart's workers run as root, and need the volumes to be user 65534's: as root, run chown -R 65534:65534 on %s/vol_*", m.VolumeDir)
	}
	return nil
}

func (m *migration) moveVolumes(ctx context.Context) error {
	uid, gid := isolation.VolumeOwner()
	for _, v := range m.from.volumes {
		to := filepath.Join(m.VolumeDir, v.ID)
		err := volume.Destroy(to) // what an earlier run has left
		if err == nil {
			limits := volume.Limits{Bytes: int64(v.Quota.Size), Files: int64(v.Quota.Files), ReadOnly: v.ReadOnly}
			err = volume.Copy(filepath.Join(m.ownVolumes(), v.ID), to, limits, uid, gid, ctx.Err)
		}
		if err != nil {
			return fmt.Errorf("%s of team %s: %w", v.Name, v.Team, err)
		}
	}
	return nil
}
