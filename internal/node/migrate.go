package node

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
)

// Left is what a stopped machine has under a name.
type Left struct {
	// Current is unset if it has nothing, or only what a sandbox last resumed from.
	Current bool
	// Paused is set if it was saved for a pause, and not by a server that was stopping.
	Paused bool
	At     time.Time
}

func openLatest(from *snapshot.Store, name string) (*snapshot.Snapshot, error) {
	saved, err := from.Open(name)
	if id, ok := strings.CutPrefix(name, SandboxPrefix); ok && errors.Is(err, snapshot.ErrNotFound) {
		return from.Open(earlierPrefix + id)
	}
	return saved, err
}

// Inspect checks the files that Migrate would send. Current is set also with an error.
func Inspect(from *snapshot.Store, name string) (Left, error) {
	saved, err := openLatest(from, name)
	defer saved.Release()
	var about description
	if err == nil {
		err = errors.Join(saved.About(&about), saved.Check())
	}
	return Left{from.Has(name), about.Paused, about.SavedAt}, err
}

// Migrate puts a snapshot of a stopped machine's store in the archive, and vouches for its runtime.
// The name starts with SandboxPrefix or SnapshotPrefix.
func Migrate(ctx context.Context, from *snapshot.Store, catalogue *archive.Catalogue, to *archive.Client, name string) error {
	saved, err := openLatest(from, name)
	if err != nil {
		return err
	}
	defer saved.Release()
	var about description
	if err := saved.About(&about); err != nil {
		return err
	}
	if err := catalogue.Vouch(ctx, fingerprint(about.Shape.Tier, about.Runtime)); err != nil {
		return err
	}
	return saved.Archive(ctx, to, name, about.needs())
}
