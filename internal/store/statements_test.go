package store

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestAChangeIsSyncedThoughAReaderHoldsUpTheCheckpoint(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "db")
	var writer, reader *Store
	for _, s := range []**Store{&writer, &reader} {
		opened, err := Open(ctx, path)
		must(t, err)
		defer opened.Close()
		*s = opened
	}
	reading, err := reader.db.BeginTx(ctx, nil)
	must(t, err)
	defer reading.Rollback() //nolint:errcheck // it has only read
	must(t, reading.QueryRowContext(ctx, `SELECT count(*) FROM settings`).Scan(new(int)))
	_, err = writer.db.ExecContext(ctx, `PRAGMA busy_timeout = 0; INSERT INTO settings (name, value) VALUES ('a', 'b')`)
	must(t, err)
	must(t, writer.Sync(ctx))

	// A sync leaves no trace, but one of a file that has lost its name fails.
	must(t, os.Remove(path+"-wal"))
	if err := writer.Sync(ctx); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v, so the log was not synced", err)
	}
}
