package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/caisson-sandbox/caisson/internal/durable"
)

// This file has what the statements of every table share.

// changeOne runs a statement that should change exactly one row.
func (s *Store) changeOne(ctx context.Context, statement string, args ...any) error {
	return oneRow(s.db.ExecContext(ctx, statement, args...))
}

// oneRow returns ErrNotFound for a statement that changed nothing.
func oneRow(result sql.Result, err error) error {
	if err != nil {
		return err
	}
	if changed, err := result.RowsAffected(); err != nil || changed > 0 {
		return err
	}
	return ErrNotFound
}

// transact makes a change as one.
func (s *Store) transact(ctx context.Context, change func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	if err := change(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// inTurn is transact for a change that has no row to lock. Those of one name run one after another.
func (s *Store) inTurn(ctx context.Context, name string, change func(*sql.Tx) error) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		if s.postgres {
			if _, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, "caisson "+name); err != nil {
				return err
			}
		}
		return change(tx)
	})
}

// durably puts a change that succeeded on disk, so that a power cut cannot
// bring a revoked key back. On PostgreSQL every commit does.
func (s *Store) durably(ctx context.Context, err error) error {
	if err != nil || s.postgres {
		return err
	}
	var busy bool
	if err := s.db.QueryRowContext(ctx, `PRAGMA wal_checkpoint(FULL)`).Scan(&busy, new(int), new(int)); err != nil || !busy {
		return err
	}
	return durable.Sync(s.path + "-wal") // a long read by another process, such as a backup, has held the checkpoint up
}

// querier is the database, or a transaction.
type querier interface {
	QueryContext(ctx context.Context, statement string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, statement string, args ...any) *sql.Row
}

func query[T any](ctx context.Context, s *Store, scan func(*sql.Rows) (T, error), statement string, args ...any) ([]T, error) {
	return queryOn(ctx, s.db, scan, statement, args...)
}

func queryOn[T any](ctx context.Context, on querier, scan func(*sql.Rows) (T, error), statement string, args ...any) ([]T, error) {
	rows, err := on.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		record, err := scan(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, record)
	}
	return all, rows.Err()
}

func one[T any](all []T, err error) (record T, _ error) {
	if err != nil {
		return record, err
	}
	if len(all) == 0 {
		return record, ErrNotFound
	}
	return all[0], nil
}

func scanText(rows *sql.Rows) (text string, err error) {
	err = rows.Scan(&text)
	return text, err
}

func scanBytes(rows *sql.Rows) (value []byte, err error) {
	err = rows.Scan(&value)
	return value, err
}

func jsonText(value any) string {
	encoded, _ := json.Marshal(value) // the records are plain data
	return string(encoded)
}

func timeOrZero(millis int64) time.Time {
	if millis == 0 {
		return time.Time{}
	}
	return time.UnixMilli(millis)
}

func millisOrZero(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}
