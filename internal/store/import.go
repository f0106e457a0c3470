package store

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/big"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// This file takes a machine's records into PostgreSQL. One setting says who came to a database first: a front, or an import.

const (
	originSetting = "origin"

	byFronts, importing, imported = "fronts", "importing", "imported"

	// These bound one statement of an import.
	batchValues, batchBytes = 10_000, 4 << 20
)

var (
	errHalfImported = errors.New("the database is half migrated: let \"caisson migrate\" finish, or run it again")
	errImported     = fault.New(fault.Conflict, "a machine has been migrated into this database already, and nothing has been changed: start the fronts on it, or name an empty one")
	errUsed         = fault.New(fault.Conflict, "a front has started on this database, and nothing is ever merged into a cluster. "+
		"If it has nothing that you need: stop the fronts and the workers, make the database anew, take another prefix in the storage, migrate, and only then start them")
)

// OpenToFronts keeps imports from the database for good, unless one is under way.
func (s *Store) OpenToFronts(ctx context.Context) error {
	origin, err := s.Setting(ctx, originSetting, byFronts)
	if origin == importing {
		return errHalfImported
	}
	return err
}

// CheckImport says why the database can take none, or reports whether it has one that was interrupted.
func (s *Store) CheckImport(ctx context.Context) (interrupted bool, _ error) {
	var origin string
	var used bool
	err := s.db.QueryRowContext(ctx, `SELECT coalesce((SELECT value FROM settings WHERE name = $1), ''),
		EXISTS (SELECT FROM keys) OR EXISTS (SELECT FROM sandboxes) OR EXISTS (SELECT FROM audit_records)`, originSetting).Scan(&origin, &used)
	switch {
	case err != nil || origin == importing:
		return err == nil, err
	case origin == imported:
		return false, errImported
	case origin != "" || used:
		return false, errUsed
	}
	return false, nil
}

// Import is one that is under way. Until it has finished, no front starts.
type Import struct {
	to   *Store
	lock *sql.Conn
}

// BeginImport drops all records that an interrupted one has left, since its machine may have gone on since.
func (s *Store) BeginImport(ctx context.Context, from *Store) (_ *Import, err error) {
	im := &Import{to: s}
	if im.lock, err = s.db.Conn(ctx); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			im.Close()
		}
	}()
	var alone bool
	if err := im.lock.QueryRowContext(ctx, `SELECT pg_try_advisory_lock(hashtextextended('caisson import', 0))`).Scan(&alone); err != nil {
		return nil, err
	}
	if !alone {
		return nil, fault.New(fault.Conflict, "another \"caisson migrate\" is at work on this database")
	}
	if _, err := s.CheckImport(ctx); err != nil {
		return nil, err
	}
	if origin, err := s.Setting(ctx, originSetting, importing); err != nil {
		return nil, err
	} else if origin != importing {
		return nil, errUsed
	}
	tables, err := from.importedTables(ctx)
	if err != nil {
		return nil, err
	}
	return im, s.transact(ctx, func(tx *sql.Tx) error {
		for _, statement := range []string{
			`TRUNCATE ` + strings.Join(tables, ", ") + `, audit_pending, audit_writers, audit_records, audit_segments, audit_head, audit_cursors CASCADE`,
			`INSERT INTO audit_head DEFAULT VALUES`,
			`DELETE FROM settings WHERE name LIKE 'key %'`,
		} {
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	})
}

// Finish lets fronts start. It fails if the lock has been lost, since another import may then have begun.
func (im *Import) Finish(ctx context.Context) error {
	return oneRow(im.lock.ExecContext(ctx, `UPDATE settings SET value = $2 WHERE name = $1`, originSetting, imported))
}

// Close lets another begin.
func (im *Import) Close() {
	_, _ = im.lock.ExecContext(context.Background(), `SELECT pg_advisory_unlock_all()`) // else the session has ended, and its lock with it
	im.lock.Close()
}

// importedTables leaves out those that are of the machine itself.
func (s *Store) importedTables(ctx context.Context) ([]string, error) {
	return query(ctx, s, scanText, `SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'
		AND name NOT IN ('goose_db_version', 'settings', 'nodes', 'reservations') ORDER BY rowid`)
}

// Count returns how many rows of a table of the store's there are.
func (s *Store) Count(ctx context.Context, table string) (rows int, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT count(*) FROM `+table).Scan(&rows)
	return rows, err
}

// Everything returns the sandboxes and the snapshots of every team, and every volume.
func (s *Store) Everything(ctx context.Context) ([]Sandbox, []Snapshot, []Volume, error) {
	sandboxes, first := query(ctx, s, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes ORDER BY id`)
	snapshots, second := query(ctx, s, scanSnapshot, `SELECT `+snapshotColumns+` FROM snapshots ORDER BY id`)
	volumes, third := query(ctx, s, scanVolume, `SELECT `+volumeColumns+` FROM volumes ORDER BY id`)
	return sandboxes, snapshots, volumes, errors.Join(first, second, third)
}

// Disown makes a copy of a machine's database ready for an import: no node has these sandboxes, whose state, cause,
// token key and Moving it stores, and a key has gone without the revocation that would end older tokens.
func (s *Store) Disown(ctx context.Context, sandboxes []Sandbox, key string) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `DELETE FROM keys WHERE id = $1`, key)
		for i := 0; i < len(sandboxes) && err == nil; i++ {
			b := sandboxes[i]
			_, err = tx.ExecContext(ctx, `UPDATE sandboxes SET epoch = 0, state = $2, end_at = $3, paused_at = $4, cause = $5, token_key = $6, moving = $7,
				milli_cpus = $8, memory = $9 WHERE id = $1`, b.ID, b.State, b.EndAt.UnixMilli(), millisOrZero(b.PausedAt), b.Cause, b.TokenKey, b.Moving,
				milliCPUs(b.Profile.Limits), int64(b.Profile.Limits.Memory))
		}
		return err
	})
}

// CopyRecords copies the tables of a machine's database, and reads them back.
func (im *Import) CopyRecords(ctx context.Context, from *Store) error {
	tables, err := from.importedTables(ctx)
	for i := 0; i < len(tables) && err == nil; i++ {
		if err = im.copyTable(ctx, from, tables[i]); err != nil {
			err = fmt.Errorf("copying the table %s: %w", tables[i], err)
		}
	}
	return err
}

type tableColumn struct{ name, kind string }

// holder returns what a value is scanned into, so that both databases give the same.
func (c tableColumn) holder() any {
	switch c.kind {
	case "BOOLEAN":
		return new(bool)
	case "BIGINT":
		return new(int64)
	case "REAL", "DOUBLE PRECISION":
		return new(float64)
	}
	return new(string)
}

func (im *Import) copyTable(ctx context.Context, from *Store, table string) error {
	columns, err := query(ctx, from, func(rows *sql.Rows) (c tableColumn, err error) {
		err = rows.Scan(&c.name, &c.kind)
		return c, err
	}, `SELECT name, type FROM pragma_table_info($1)`, table)
	if err != nil {
		return err
	}
	var names, tuples []string
	for _, c := range columns {
		names = append(names, c.name)
	}
	var values []any
	list, size := strings.Join(names, ", "), 0
	flush := func() (err error) {
		if len(tuples) > 0 {
			_, err = im.to.db.ExecContext(ctx, `INSERT INTO `+table+` (`+list+`) VALUES `+strings.Join(tuples, ", "), values...)
		}
		tuples, values, size = nil, nil, 0
		return err
	}
	statement := `SELECT ` + list + ` FROM ` + table
	sent, err := from.digestRows(ctx, statement, columns, func(row []any, bytes int) error {
		places := make([]string, len(row))
		for i := range row {
			places[i] = fmt.Sprint("$", len(values)+i+1)
		}
		tuples, values, size = append(tuples, "("+strings.Join(places, ", ")+")"), append(values, row...), size+bytes
		if len(values) < batchValues && size < batchBytes {
			return nil
		}
		return flush()
	})
	if err == nil {
		err = flush()
	}
	if err != nil {
		return err
	}
	stored, err := im.to.digestRows(ctx, statement, columns, func([]any, int) error { return nil })
	if err == nil && stored.Cmp(sent) != 0 {
		err = errors.New("it reads back differently from how it was written")
	}
	return err
}

// digestRows returns the sum of the rows' hashes, which does not depend on their order.
func (s *Store) digestRows(ctx context.Context, statement string, columns []tableColumn, each func(row []any, bytes int) error) (*big.Int, error) {
	sum, holders := new(big.Int), make([]any, len(columns))
	for i, c := range columns {
		holders[i] = c.holder()
	}
	_, err := query(ctx, s, func(rows *sql.Rows) (none struct{}, err error) {
		if err := rows.Scan(holders...); err != nil {
			return none, err
		}
		row := make([]any, len(holders))
		for i, holder := range holders {
			if row[i], err = driver.DefaultParameterConverter.ConvertValue(holder); err != nil {
				return none, err
			}
		}
		text := fmt.Appendf(nil, "%#v", row)
		hash := sha256.Sum256(text)
		sum.Add(sum, new(big.Int).SetBytes(hash[:]))
		return none, each(row, len(text))
	}, statement)
	return sum, err
}
