package store

import (
	"context"
	"database/sql"
	"time"
)

// This file is for PostgreSQL alone.

// AddLink keeps a one-time code for a key, or returns ErrNotFound if that has the most that it may.
func (s *Store) AddLink(ctx context.Context, hash, key string, expires time.Time, most int) error {
	return s.inTurn(ctx, "links", func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, `DELETE FROM sign_in_links WHERE expires_at < now()`); err != nil {
			return err
		}
		return oneRow(tx.ExecContext(ctx, `INSERT INTO sign_in_links SELECT $1, $2, $3
			WHERE (SELECT count(*) FROM sign_in_links WHERE api_key = $2) < $4`, hash, key, expires, most))
	})
}

// TakeLink uses a code up, and returns its key.
func (s *Store) TakeLink(ctx context.Context, hash string) (string, error) {
	return one(query(ctx, s, scanText, `DELETE FROM sign_in_links WHERE hash = $1 AND expires_at >= now() RETURNING api_key`, hash))
}
