package store

import (
	"context"
	"database/sql"
	"time"
)

// Key is an API key, without its secret.
type Key struct {
	ID        string
	Team      string
	Principal string
	Role      string
	Hash      string
	CreatedAt time.Time
}

const selectKeys = `SELECT id, team, principal, role, hash, created_at FROM keys `

func scanKey(rows *sql.Rows) (k Key, err error) {
	var created int64
	err = rows.Scan(&k.ID, &k.Team, &k.Principal, &k.Role, &k.Hash, &created)
	k.CreatedAt = time.UnixMilli(created)
	return k, err
}

// PutKey adds a key, or gives the one of that ID a new secret.
func (s *Store) PutKey(ctx context.Context, k Key) error {
	return s.durably(ctx, s.changeOne(ctx, `INSERT INTO keys (id, team, principal, role, hash, created_at)
		VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (id) DO UPDATE SET hash = $5, created_at = $6`,
		k.ID, k.Team, k.Principal, k.Role, k.Hash, k.CreatedAt.UnixMilli()))
}

// KeyByHash returns the key that has a secret.
func (s *Store) KeyByHash(ctx context.Context, hash string) (Key, error) {
	return one(query(ctx, s, scanKey, selectKeys+`WHERE hash = $1`, hash))
}

// Keys returns a team's keys, oldest first.
func (s *Store) Keys(ctx context.Context, team string) ([]Key, error) {
	return query(ctx, s, scanKey, selectKeys+`WHERE team = $1 ORDER BY created_at, id`, team)
}

// DeleteKey revokes a key.
func (s *Store) DeleteKey(ctx context.Context, team, id string) error {
	return s.durably(ctx, s.changeOne(ctx, `DELETE FROM keys WHERE team = $1 AND id = $2`, team, id))
}

// durably puts a change that succeeded on disk, so that a power cut cannot
// bring a revoked key back.
func (s *Store) durably(ctx context.Context, err error) error {
	if err == nil {
		_, err = s.db.ExecContext(ctx, `PRAGMA wal_checkpoint(FULL)`)
	}
	return err
}
