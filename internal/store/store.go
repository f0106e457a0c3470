// Package store keeps control's records in SQLite, or for a cluster in PostgreSQL.
//
// Both run the same statements, but for what only a cluster has. SQLite has one writer and PostgreSQL many, so
// a change that reads before it writes first takes a lock. The order is a team, a template, then other rows.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"sync"

	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // the driver
)

//go:embed migrations/*.sql migrations/cluster/*.sql
var migrations embed.FS

// ErrNotFound is returned for a record that does not exist.
var ErrNotFound = errors.New("no such record")

// Store is an open database.
type Store struct {
	db       *sql.DB
	postgres bool
	// path is that of SQLite's file.
	path string
	// prepared holds a *sql.Stmt by its text.
	prepared sync.Map
}

// Open opens and migrates the database at path. With an empty path the records
// last only as long as the Store.
func Open(ctx context.Context, path string) (*Store, error) {
	source := ":memory:"
	if path != "" {
		// A commit survives the process at once, and the machine after the next checkpoint.
		source = (&url.URL{Scheme: "file", Path: path}).String() +
			"?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)"
	}
	db, err := sql.Open("sqlite", source)
	if err != nil {
		return nil, err
	}
	// SQLite has one writer, and waiting here is cheaper than its busy loop.
	db.SetMaxOpenConns(1)
	if err := migrate(ctx, db); err != nil {
		db.Close()
		return nil, fmt.Errorf("opening the database %s: %w", path, err)
	}
	return &Store{db: db, path: path}, nil
}

func migrate(ctx context.Context, db *sql.DB) error {
	provider, err := migrator(ctx, db, goose.DialectSQLite3, "migrations")
	if err == nil {
		_, err = provider.Up(ctx)
	}
	return err
}

// migrator returns what applies a folder of migrations, unless the database is past them.
func migrator(ctx context.Context, db *sql.DB, dialect goose.Dialect, folder string, options ...goose.ProviderOption) (*goose.Provider, error) {
	files, err := fs.Sub(migrations, folder)
	if err != nil {
		return nil, err
	}
	provider, err := goose.NewProvider(dialect, db, files, options...)
	if err != nil {
		return nil, err
	}
	stored, known, err := provider.GetVersions(ctx)
	if err == nil && stored > known {
		err = fmt.Errorf("a newer Caisson has taken it to version %d, and this one reads up to %d", stored, known)
	}
	return provider, err
}

// DB is for the packages that keep tables of their own. On PostgreSQL its errors have been through Explain.
func (s *Store) DB() *sql.DB { return s.db }

// Close closes the database.
func (s *Store) Close() error { return s.db.Close() }

// Setting returns the value of a name, which it first sets to initial if it has none.
func (s *Store) Setting(ctx context.Context, name, initial string) (value string, err error) {
	err = s.db.QueryRowContext(ctx, `INSERT INTO settings (name, value) VALUES ($1, $2)
		ON CONFLICT (name) DO UPDATE SET value = settings.value RETURNING value`, name, initial).Scan(&value)
	return value, err
}

// NextEpoch starts a node's next run. Writes under an earlier epoch fail from
// the moment that a sandbox passes to this one.
func (s *Store) NextEpoch(ctx context.Context, node string) (epoch int64, err error) {
	err = s.db.QueryRowContext(ctx, `INSERT INTO nodes (id, epoch) VALUES ($1, 1)
		ON CONFLICT (id) DO UPDATE SET epoch = nodes.epoch + 1 RETURNING epoch`, node).Scan(&epoch)
	return epoch, err
}

// Sync puts every change so far on disk.
func (s *Store) Sync(ctx context.Context) error { return s.durably(ctx, nil) }
