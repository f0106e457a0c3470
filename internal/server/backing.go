package server

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/bucket"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// DatabaseVariable has the URL of a cluster's PostgreSQL.
const DatabaseVariable = "CAISSON_DATABASE_URL"

// Backing is where a cluster keeps all that it has.
type Backing struct {
	Store     *store.Store
	Bucket    *bucket.Bucket
	Catalogue *archive.Catalogue
}

// OpenBacking opens the database and checks the storage that the environment names. It waits for either until ctx ends.
func OpenBacking(ctx context.Context, log *slog.Logger) (b Backing, err error) {
	url := os.Getenv(DatabaseVariable)
	if url == "" {
		return b, errors.New(DatabaseVariable + " must be the URL of the cluster's PostgreSQL, such as postgres://USER:PASSWORD@HOST/DATABASE")
	}
	if b.Bucket, err = bucket.FromEnv(); err != nil {
		return b, err
	}
	if err := untilAvailable(ctx, log, func() error { return b.Bucket.Check(ctx) }); err != nil {
		return b, err
	}
	err = untilAvailable(ctx, log, func() (err error) {
		b.Store, err = store.OpenPostgres(ctx, url)
		return err
	})
	if err == nil {
		b.Catalogue = archive.NewCatalogue(b.Store.DB(), b.Bucket)
	}
	return b, err
}

// untilAvailable repeats a step of starting for as long as it fails for an outage. A restart would only add Kubernetes' back-off.
func untilAvailable(ctx context.Context, log *slog.Logger, step func() error) error {
	for pause := time.Second / 2; ; pause = min(2*pause, 4*time.Second) {
		err := step()
		if !fault.Is(err, fault.Unavailable) {
			return err
		}
		log.Warn("waiting to start", "error", err)
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}
