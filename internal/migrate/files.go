package migrate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/cassette"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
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

// eachCassette passes over the folders of teams that have been removed, and what is no cassette.
func (m *migration) eachCassette(ctx context.Context, visit func(library cassette.Library, team, name string) error) error {
	teams, err := m.from.records.Teams(ctx)
	for i := 0; i < len(teams) && err == nil; i++ {
		library := cassette.Library{Dir: filepath.Join(m.From.Cassettes(), teams[i].Name)}
		var all []cassette.Summary
		all, err = library.List()
		for j := 0; j < len(all) && err == nil; j++ {
			if cassette.CheckName(all[j].Name) == nil {
				err = visit(library, teams[i].Name, all[j].Name)
			}
		}
	}
	return err
}

func (m *migration) moveCassettes(ctx context.Context) error {
	earlier, err := m.catalogue.Below(ctx, cassette.ArchivePrefix) // no sweep would take one that the machine has since removed
	for i := 0; i < len(earlier) && err == nil; i++ {
		err = m.catalogue.Remove(ctx, earlier[i].Name)
	}
	if err != nil {
		return err
	}
	return m.eachCassette(ctx, func(library cassette.Library, team, name string) error {
		scratch, err := os.MkdirTemp(m.from.scratch, "cassette-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(scratch)
		stored, err := library.Copy(team, name, scratch, m.archive)
		if err == nil {
			err = stored.Save(ctx, "", control.PlacingChoices...)
		}
		if err != nil {
			return fmt.Errorf("%s of team %s: %w", name, team, err)
		}
		return nil
	})
}

func (m *migration) moveSnapshots(ctx context.Context) error {
	var names []string
	for _, record := range m.from.sandboxes {
		if record.State != store.Ended {
			names = append(names, node.SandboxPrefix+record.ID)
		}
	}
	for _, record := range m.from.snapshots {
		names = append(names, node.SnapshotPrefix+record.ID)
	}
	for _, name := range names {
		if err := node.Migrate(ctx, m.from.saved, m.catalogue, m.archive, name); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// readBack fetches each part once, which checks its digest.
func (m *migration) readBack(ctx context.Context) error {
	entries, err := m.catalogue.Below(ctx, "")
	if err != nil {
		return err
	}
	seen := map[archive.Part]bool{}
	for _, entry := range entries {
		set, err := m.archive.Lookup(ctx, entry.Name)
		var unseen archive.File
		for _, file := range set.Files {
			for _, part := range file.Parts {
				if !seen[part] {
					seen[part], unseen.Parts = true, append(unseen.Parts, part)
				}
			}
		}
		if err == nil {
			err = m.archive.Stream(ctx, entry.Name, unseen, io.Discard)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", entry.Name, err)
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
