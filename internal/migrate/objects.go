package migrate

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/cassette"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
)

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

func (m *migration) moveTemplates(ctx context.Context) error {
	return control.MigrateTemplates(ctx, m.From.Data, m.store, m.archive)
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
