// Package migrate moves the data of a single machine that has stopped into the database and the storage of a cluster that has yet to start.
//
// It writes nothing in the data directory: what cannot be opened without a write is first copied to a scratch folder.
// A run that was interrupted keeps fronts from starting. The next begins again, and sends only the objects that are lacking.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/bucket"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// tries is how often a transfer is begun.
const tries = 5

// Options say what goes where.
type Options struct {
	From home.Dirs
	// Connect opens the cluster's side. The store stays the caller's to close.
	Connect func(context.Context) (*store.Store, *bucket.Bucket, error)
	// KeyDir is what fronts get as --keys, and VolumeDir what workers get as --volumes.
	KeyDir, VolumeDir string
	// CheckOnly stops before the first change.
	CheckOnly bool
	// Step is told of each as it starts.
	Step func(what string)
}

// Count is how many there are of something.
type Count struct {
	What   string
	Number int64
}

// Report says what has moved, or would.
type Report struct {
	Moved []Count
	// Left says what stays on the machine, and Notes what its operator must know.
	Left, Notes []string
}

type migration struct {
	Options
	from   *source
	report Report

	store     *store.Store
	catalogue *archive.Catalogue
	archive   *archive.Client
	// interrupted is set if an earlier run has not finished.
	interrupted bool
	// keyFiles are those that KeyDir lacks, by name.
	keyFiles map[string]string
}

// Run makes every check, and then the move.
func Run(ctx context.Context, options Options) (Report, error) {
	m := &migration{Options: options}
	m.Step("checking " + m.From.Data)
	var err error
	if m.from, err = openSource(ctx, m.From); err != nil {
		return Report{}, err
	}
	defer m.from.close()
	if err := errors.Join(m.from.settle(), m.from.checkLog(ctx), m.planKeyFiles()); err != nil {
		return Report{}, err
	}
	if err := m.takeStock(ctx); err != nil {
		return Report{}, err
	}
	if err := m.connect(ctx); err != nil {
		return Report{}, err
	}
	defer m.archive.Close()
	if err = m.checkVolumeDir(); err == nil && !m.CheckOnly {
		err = m.move(ctx)
	}
	return m.report, err
}

func (m *migration) connect(ctx context.Context) (err error) {
	var storage *bucket.Bucket
	if m.store, storage, err = m.Connect(ctx); err != nil {
		return err
	}
	if m.interrupted, err = m.store.CheckImport(ctx); err != nil {
		return err
	}
	if _, err := storage.Head(ctx, audit.CheckpointKey); err == nil {
		return fmt.Errorf("the storage has %s, so another cluster has used it: take another prefix", audit.CheckpointKey)
	} else if !errors.Is(err, bucket.ErrNotFound) {
		return err
	}
	m.catalogue = archive.NewCatalogue(m.store.DB(), storage)
	m.archive = archive.NewClient(m.catalogue)
	return nil
}

func (m *migration) move(ctx context.Context) error {
	ctx = store.Patiently(ctx)
	im, err := m.store.BeginImport(ctx, m.from.records)
	if err != nil {
		return err
	}
	defer im.Close()
	for _, step := range []struct {
		what string
		do   func(context.Context) error
	}{
		{"sealing the keys", m.moveKeys},
		{"copying the records", func(ctx context.Context) error { return im.CopyRecords(ctx, m.from.records) }},
		{"copying the audit log", m.moveLog},
		{"copying the volumes", m.moveVolumes},
		{"storing the cassettes", m.persistently(m.moveCassettes)},
		{"storing the templates", m.persistently(m.moveTemplates)},
		{"storing the sandboxes and the snapshots", m.persistently(m.moveSnapshots)},
		{"reading back what is in the storage", m.persistently(m.readBack)},
		{"finishing", func(ctx context.Context) error {
			if err := m.from.checkUnchanged(); err != nil {
				return err
			}
			return im.Finish(ctx)
		}},
	} {
		m.Step(step.what)
		if err := step.do(ctx); err != nil {
			return fmt.Errorf("%s: %w\nNo front starts on the database until this has been run again, and has finished", step.what, err)
		}
	}
	return nil
}

// persistently keeps a brief outage from ending a long transfer. The step must be safe to repeat.
func (m *migration) persistently(step func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		for try := 1; ; try++ {
			err := step(ctx)
			if try == tries || !fault.Is(err, fault.Unavailable) {
				return err
			}
			m.Step(fmt.Sprintf("trying again, since %v", err))
			select {
			case <-ctx.Done():
				return err
			case <-time.After(time.Duration(try) * time.Second):
			}
		}
	}
}
