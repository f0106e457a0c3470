package store

import (
	"context"
	"database/sql"
)

// BuiltIn is the image that a cluster's workers use for one version of a built-in template. This file is for PostgreSQL alone.
type BuiltIn struct {
	Recipe string `json:"recipe"`
	Name   string `json:"name"`
	// Digest is empty until it has been built.
	Digest string `json:"digest,omitempty"`
	Size   int64  `json:"size,omitempty"`
	// Holder is the epoch of the worker that builds it or stores it, or zero.
	Holder int64 `json:"-"`
}

func scanBuiltIn(rows *sql.Rows) (b BuiltIn, err error) {
	err = rows.Scan(&b.Recipe, &b.Name, &b.Digest, &b.Size, &b.Holder)
	return b, err
}

// BuiltIn returns that of a recipe, and notes that it is still in use.
func (s *Store) BuiltIn(ctx context.Context, recipe string) (BuiltIn, error) {
	return one(query(ctx, s, scanBuiltIn, `
		WITH asked AS (UPDATE built_in_images SET asked_at = now() WHERE recipe = $1 AND asked_at < now() - interval '1 hour')
		SELECT recipe, name, digest, size, coalesce(holder, 0) FROM built_in_images WHERE recipe = $1`, recipe))
}

// LeaseBuiltIn gives the lease to b.Holder, and pins b's image if it has one. It returns ErrNotFound if
// another has the lease, or the pin is no longer the one that was seen.
func (s *Store) LeaseBuiltIn(ctx context.Context, b BuiltIn, seen string) error {
	return s.changeOne(ctx, `INSERT INTO built_in_images AS old (recipe, name, digest, size, holder)
		SELECT $1, $2, $3, $4, epoch FROM workers WHERE epoch = $5 FOR KEY SHARE
		ON CONFLICT (recipe) DO UPDATE SET holder = $5,
			digest = CASE WHEN $3 = '' THEN old.digest ELSE $3 END, size = CASE WHEN $3 = '' THEN old.size ELSE $4 END
		WHERE coalesce(old.holder, $5) = $5 AND old.digest = $6`, b.Recipe, b.Name, b.Digest, b.Size, b.Holder, seen)
}

// ReleaseBuiltIn ends a worker's lease, if it has it.
func (s *Store) ReleaseBuiltIn(ctx context.Context, recipe string, holder int64) error {
	_, err := s.db.ExecContext(ctx, `UPDATE built_in_images SET holder = NULL WHERE recipe = $1 AND holder = $2`, recipe, holder)
	return err
}

// PinBuiltIn pins an image that is in the storage, whoever has the lease.
func (s *Store) PinBuiltIn(ctx context.Context, b BuiltIn) error {
	return s.changeOne(ctx, `INSERT INTO built_in_images (recipe, name, digest, size) VALUES ($1, $2, $3, $4)
		ON CONFLICT (recipe) DO UPDATE SET digest = $3, size = $4, holder = NULL, asked_at = now()`, b.Recipe, b.Name, b.Digest, b.Size)
}

// LockLeased returns ErrNotFound unless a worker has the lease on an image.
func LockLeased(ctx context.Context, tx *sql.Tx, digest string, holder int64) error {
	_, err := one(queryOn(ctx, tx, scanText, `SELECT recipe FROM built_in_images WHERE digest = $1 AND holder = $2 FOR SHARE`, digest, holder))
	return err
}

// PinnedBuiltIns returns those of some digests that are pinned. It first forgets the recipes of releases that
// have been replaced, by the time of the newest and not by the clock: a cluster may have no worker for months.
func (s *Store) PinnedBuiltIns(ctx context.Context, digests []string) ([]string, error) {
	if _, err := s.db.ExecContext(ctx, `DELETE FROM built_in_images AS old WHERE asked_at + interval '30 days' <
		(SELECT max(asked_at) FROM built_in_images WHERE name = old.name AND digest <> '')`); err != nil {
		return nil, err
	}
	return query(ctx, s, scanText, `SELECT digest FROM built_in_images WHERE digest = ANY ($1)`, digests)
}
