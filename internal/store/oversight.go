package store

import (
	"context"
	"database/sql"
	"time"
)

// This file has what fronts ask about all of a cluster's sandboxes, and is for PostgreSQL alone.

// CountPaused counts those of all teams.
func (s *Store) CountPaused(ctx context.Context) (count int, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT count(*) FROM sandboxes WHERE state = 'paused'`).Scan(&count)
	return count, err
}

// Orphans returns some sandboxes that have outlasted their team's removal by a time.
func (s *Store) Orphans(ctx context.Context, by time.Duration, most int) ([]Sandbox, error) {
	return query(ctx, s, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes WHERE state IN ('running', 'paused')
		AND team IN (SELECT name FROM teams WHERE removed_at BETWEEN 1 AND $1) ORDER BY random() LIMIT $2`, time.Now().Add(-by).UnixMilli(), most)
}

// Holders returns, by the ID of each running or paused sandbox, a text that changes with the holders of its tokens.
func (s *Store) Holders(ctx context.Context) (map[string]string, error) {
	all := map[string]string{}
	_, err := query(ctx, s, func(rows *sql.Rows) (none struct{}, _ error) {
		var id, holders string
		err := rows.Scan(&id, &holders)
		all[id] = holders
		return none, err
	}, `SELECT id, holders FROM sandboxes WHERE state IN ('running', 'paused')`)
	return all, err
}

// Sandboxes returns the records that some IDs have.
func (s *Store) Sandboxes(ctx context.Context, ids []string) ([]Sandbox, error) {
	return query(ctx, s, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes WHERE id = ANY ($1)`, ids)
}
