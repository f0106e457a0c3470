package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	databaseName = "state.db"
	auditDir     = "audit"
	snapshotsDir = "snapshots"
	layersDir    = "templates/layers"
	draftPrefix  = ".backup-"
	// tries is how often a moment is taken, if a sandbox that was paused and resumed meanwhile has spoilt it.
	tries = 3
)

// heldFile is one that is open, with the length that it had.
type heldFile struct {
	*os.File
	info fs.FileInfo
}

// moment holds open the files that must agree with each other. None of them is changed in place,
// except at its end, so the server may go on to replace or remove them, and waits for nothing.
type moment struct {
	dirs      home.Dirs
	files     map[string]heldFile
	inventory store.Inventory
	// saved has the sandboxes and snapshots that have a manifest, and whether it is their present state.
	saved map[string]bool
}

func takeMoment(ctx context.Context, dirs home.Dirs) (m *moment, err error) {
	for range tries {
		m.close()
		m = &moment{dirs: dirs, files: map[string]heldFile{}, saved: map[string]bool{}}
		// A file is written before its record and removed after it. So what the database needs is there before it is copied, or after.
		// The audit log is last, since an action is recorded before it starts.
		for _, step := range []func(context.Context) error{m.holdSaved, m.copyDatabase, m.holdSaved, m.holdAudit} {
			if err := step(ctx); err != nil {
				m.close()
				return nil, err
			}
		}
		if m.lacking() == nil {
			break
		}
	}
	return m, nil
}

func (m *moment) close() {
	if m != nil {
		for _, file := range m.files {
			file.Close()
		}
	}
}

// lacking returns the paused sandboxes and the snapshots that have a record and nothing more.
func (m *moment) lacking() (ids []string) {
	for _, id := range slices.Concat(m.inventory.Paused, m.inventory.Snapshots) {
		if _, saved := m.saved[id]; !saved {
			ids = append(ids, id)
		}
	}
	return ids
}

func openHeld(path string) (heldFile, error) {
	file, err := os.Open(path)
	if err != nil {
		return heldFile{}, err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
	}
	return heldFile{file, info}, err
}

func (m *moment) hold(name string) error {
	if _, held := m.files[name]; held {
		return nil
	}
	file, err := openHeld(filepath.Join(m.dirs.Data, name))
	if err == nil {
		m.files[name] = file
	}
	return err
}

// eachFile passes over drafts, and over what is gone by the time of its turn.
func (m *moment) eachFile(folder string, use func(name string) error) error {
	entries, err := os.ReadDir(filepath.Join(m.dirs.Data, folder))
	for _, entry := range entries {
		if !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") && !strings.HasSuffix(entry.Name(), ".lock") {
			if err := use(path.Join(folder, entry.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (m *moment) holdSaved(context.Context) error {
	return errors.Join(m.eachFile(path.Join(snapshotsDir, snapshot.ManifestsDir), m.holdSnapshot), m.eachFile(layersDir, m.hold))
}

// holdSnapshot takes a manifest only with all that it needs, and in place of an earlier one of its name.
func (m *moment) holdSnapshot(name string) error {
	manifest, err := openHeld(filepath.Join(m.dirs.Data, name))
	if err != nil {
		return err
	}
	encoded, err := io.ReadAll(manifest)
	for _, needed := range snapshot.Needs(encoded) {
		err = errors.Join(err, m.hold(path.Join(snapshotsDir, needed)))
	}
	if err != nil {
		manifest.Close()
		return err
	}
	m.files[name].Close() // most have none
	m.files[name] = manifest
	kind, id, _ := strings.Cut(strings.TrimSuffix(path.Base(name), path.Ext(name)), "-")
	m.saved[id] = m.saved[id] || kind != "earlier"
	return nil
}

func (m *moment) copyDatabase(ctx context.Context) error {
	if _, err := os.Stat(m.dirs.Database()); errors.Is(err, fs.ErrNotExist) {
		return nil // only caisson run has used the directory
	}
	// Here, since no other folder is known to be as private.
	drafts, err := os.MkdirTemp(m.dirs.Data, draftPrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(drafts)
	copied := filepath.Join(drafts, databaseName)
	if m.inventory, err = store.Copy(ctx, m.dirs.Database(), copied); err != nil {
		return fmt.Errorf("copying the database: %w", err)
	}
	m.files[databaseName], err = openHeld(copied)
	return err
}

func (m *moment) holdAudit(ctx context.Context) error {
	return audit.WhileStill(ctx, m.dirs.Audit(), func() error { return m.eachFile(auditDir, m.hold) })
}
