package store

import (
	"context"
	"database/sql"
	"encoding/json"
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
	// Profiles is nil for all of its team's, and ExpiresAt zero for never.
	Profiles  []string
	ExpiresAt time.Time
}

const selectKeys = `SELECT id, team, principal, role, hash, created_at, profiles, expires_at FROM keys `

func scanKey(rows *sql.Rows) (k Key, err error) {
	var created, expires int64
	var profiles []byte
	if err := rows.Scan(&k.ID, &k.Team, &k.Principal, &k.Role, &k.Hash, &created, &profiles, &expires); err != nil {
		return k, err
	}
	k.CreatedAt, k.ExpiresAt = time.UnixMilli(created), timeOrZero(expires)
	return k, json.Unmarshal(profiles, &k.Profiles)
}

// PutKey adds a key, or gives the one of that ID a new secret, which revokes the old.
func (s *Store) PutKey(ctx context.Context, k Key) error {
	return s.durably(ctx, s.withinQuotas(ctx, k.Team, nil, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `UPDATE teams SET revoked_at = $2 WHERE name IN (SELECT team FROM keys WHERE id = $1)`, k.ID, time.Now().UnixMilli())
		if err != nil {
			return err
		}
		return oneRow(tx.ExecContext(ctx, `INSERT INTO keys (id, team, principal, role, hash, created_at, profiles, expires_at)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (id) DO UPDATE SET hash = $5, created_at = $6`,
			k.ID, k.Team, k.Principal, k.Role, k.Hash, k.CreatedAt.UnixMilli(), jsonText(k.Profiles), millisOrZero(k.ExpiresAt)))
	}))
}

// Key returns one, whatever its team.
func (s *Store) Key(ctx context.Context, id string) (Key, error) {
	return one(query(ctx, s, scanKey, selectKeys+`WHERE id = $1`, id))
}

// KeyByHash returns the key that has a secret.
func (s *Store) KeyByHash(ctx context.Context, hash string) (Key, error) {
	return one(queryOn(ctx, s.often(), scanKey, selectKeys+`WHERE hash = $1`, hash))
}

// Keys returns a team's keys, oldest first.
func (s *Store) Keys(ctx context.Context, team string) ([]Key, error) {
	return query(ctx, s, scanKey, selectKeys+`WHERE team = $1 ORDER BY created_at, id`, team)
}

// DeleteKey revokes a key.
func (s *Store) DeleteKey(ctx context.Context, team, id string) error {
	return s.durably(ctx, s.transact(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, `UPDATE teams SET revoked_at = $2 WHERE name = $1`, team, time.Now().UnixMilli()); err != nil {
			return err
		}
		return oneRow(tx.ExecContext(ctx, `DELETE FROM keys WHERE team = $1 AND id = $2`, team, id))
	}))
}
