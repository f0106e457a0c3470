package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"
)

// Team is the record of one.
type Team struct {
	Name string
	// Profiles is nil if it may use all.
	Profiles []string
	Quotas   Amounts
	// CreatedAt is zero for a team that is as old as the database.
	CreatedAt time.Time
	// RevokedAt is when it last revoked a key.
	RevokedAt time.Time
	RemovedAt time.Time
}

const teamColumns = `name, profiles, quotas, created_at, revoked_at, removed_at`

func scanTeam(rows *sql.Rows) (t Team, err error) {
	var profiles, quotas []byte
	var created, revoked, removed int64
	if err := rows.Scan(&t.Name, &profiles, &quotas, &created, &revoked, &removed); err != nil {
		return t, err
	}
	t.CreatedAt, t.RevokedAt, t.RemovedAt = timeOrZero(created), timeOrZero(revoked), timeOrZero(removed)
	return t, errors.Join(json.Unmarshal(profiles, &t.Profiles), json.Unmarshal(quotas, &t.Quotas))
}

// AddTeam returns ErrNotFound if a team has had that name.
func (s *Store) AddTeam(ctx context.Context, t Team) error {
	return s.durably(ctx, s.changeOne(ctx, `INSERT INTO teams (name, profiles, quotas, created_at) VALUES ($1, $2, $3, $4)
		ON CONFLICT (name) DO NOTHING`, t.Name, jsonText(t.Profiles), jsonText(t.Quotas), t.CreatedAt.UnixMilli()))
}

// Team returns one, even if it has been removed.
func (s *Store) Team(ctx context.Context, name string) (Team, error) {
	return one(query(ctx, s, scanTeam, `SELECT `+teamColumns+` FROM teams WHERE name = $1`, name))
}

// Teams returns those that have not been removed, by name.
func (s *Store) Teams(ctx context.Context) ([]Team, error) {
	return query(ctx, s, scanTeam, `SELECT `+teamColumns+` FROM teams WHERE removed_at = 0 ORDER BY name`)
}

// lockTeam has other transactions on that team wait for this one. It writes, since SQLite has no FOR UPDATE.
func lockTeam(ctx context.Context, tx *sql.Tx, name string) (Team, error) {
	return one(queryOn(ctx, tx, scanTeam, `UPDATE teams SET removed_at = removed_at WHERE name = $1 RETURNING `+teamColumns, name))
}

// ChangeTeam stores the profiles and quotas that change leaves a team with.
func (s *Store) ChangeTeam(ctx context.Context, name string, change func(*Team)) error {
	return s.durably(ctx, s.transact(ctx, func(tx *sql.Tx) error {
		t, err := lockTeam(ctx, tx, name)
		if err != nil {
			return err
		}
		change(&t)
		return oneRow(tx.ExecContext(ctx, `UPDATE teams SET profiles = $2, quotas = $3 WHERE name = $1 AND removed_at = 0`,
			name, jsonText(t.Profiles), jsonText(t.Quotas)))
	}))
}

// RemoveTeam revokes a team's keys, and keeps its name from being used again.
func (s *Store) RemoveTeam(ctx context.Context, name string) error {
	return s.durably(ctx, s.transact(ctx, func(tx *sql.Tx) error {
		err := oneRow(tx.ExecContext(ctx, `UPDATE teams SET removed_at = $2, revoked_at = $2 WHERE name = $1`, name, time.Now().UnixMilli()))
		if err == nil {
			_, err = tx.ExecContext(ctx, `DELETE FROM keys WHERE team = $1`, name)
		}
		return err
	}))
}
