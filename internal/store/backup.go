package store

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
)

// Inventory has the IDs of the records that need files beside the database.
type Inventory struct{ Running, Paused, Snapshots, Volumes []string }

// Copy writes the database at from, which another process may be using, to a new file as it is at one moment.
// Only the copy is migrated.
func Copy(ctx context.Context, from, to string) (has Inventory, _ error) {
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: from}).String()+"?mode=ro&_pragma=busy_timeout(5000)")
	if err != nil {
		return has, err
	}
	_, err = db.ExecContext(ctx, `VACUUM INTO $1`, to)
	if err = errors.Join(err, db.Close()); err != nil {
		return has, err
	}
	s, err := Open(ctx, to)
	if err != nil {
		return has, err
	}
	ids := func(statement string, args ...any) []string {
		found, failure := query(ctx, s, scanText, statement, args...)
		err = errors.Join(err, failure)
		return found
	}
	const inState = `SELECT id FROM sandboxes WHERE state = $1`
	has = Inventory{ids(inState, Running), ids(inState, Paused), ids(`SELECT id FROM snapshots`), ids(`SELECT id FROM volumes`)}
	return has, errors.Join(err, s.Close())
}

// RenameNode passes all that is the data directory's node's to a new ID.
func (s *Store) RenameNode(ctx context.Context, id string) error {
	const old = `(SELECT value FROM settings WHERE name = 'node')`
	return s.transact(ctx, func(tx *sql.Tx) error {
		for _, statement := range []string{
			`UPDATE sandboxes SET node = $1 WHERE node = ` + old,
			`UPDATE snapshots SET node = $1 WHERE node = ` + old,
			`UPDATE reservations SET node = $1 WHERE node = ` + old,
			`UPDATE nodes SET id = $1 WHERE id = ` + old,
			`UPDATE settings SET value = $1 WHERE name = 'node'`,
		} {
			if _, err := tx.ExecContext(ctx, statement, id); err != nil {
				return err
			}
		}
		return nil
	})
}
