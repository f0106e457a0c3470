package store

import (
	"context"
	"database/sql"
)

// runner is the database, or its prepared statements.
type runner interface {
	querier
	ExecContext(ctx context.Context, statement string, args ...any) (sql.Result, error)
}

// often is for the few statements that every create runs, which SQLite takes longer to parse
// than to run. PostgreSQL's driver keeps its own.
func (s *Store) often() runner {
	if s.postgres {
		return s.db
	}
	return keeper{s.db, s}
}

type keeper struct {
	*sql.DB
	store *Store
}

func (k keeper) prepare(ctx context.Context, statement string) (*sql.Stmt, error) {
	if kept, ok := k.store.prepared.Load(statement); ok {
		return kept.(*sql.Stmt), nil
	}
	made, err := k.PrepareContext(ctx, statement) // it goes with the database
	if err == nil {
		k.store.prepared.Store(statement, made)
	}
	return made, err
}

func (k keeper) QueryContext(ctx context.Context, statement string, args ...any) (*sql.Rows, error) {
	prepared, err := k.prepare(ctx, statement)
	if err != nil {
		return nil, err
	}
	return prepared.QueryContext(ctx, args...)
}

func (k keeper) ExecContext(ctx context.Context, statement string, args ...any) (sql.Result, error) {
	prepared, err := k.prepare(ctx, statement)
	if err != nil {
		return nil, err
	}
	return prepared.ExecContext(ctx, args...)
}
