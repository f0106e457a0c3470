package archive

import (
	"context"
	"database/sql"
	"encoding/json"
)

// Entry is a name, with what its writer said of it.
type Entry struct {
	Name  string
	About json.RawMessage
}

// Below returns the names that have a prefix, in order.
func (c *Catalogue) Below(ctx context.Context, prefix string) (entries []Entry, _ error) {
	// A tilde sorts after all that a name may have.
	rows, err := c.db.QueryContext(ctx, `SELECT name, about FROM archive_names WHERE name >= $1 AND name < $2 ORDER BY name`, prefix, prefix+"~")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var entry Entry
		if err := rows.Scan(&entry.Name, (*[]byte)(&entry.About)); err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	return entries, rows.Err()
}

// Remove removes a name, if it is there. Its parts are left to the sweep.
func (c *Catalogue) Remove(ctx context.Context, name string) error {
	_, err := remove(ctx, c.db, name)
	return err
}

// RemoveIn is Remove as part of a transaction. It reports whether the name was there.
func RemoveIn(ctx context.Context, tx *sql.Tx, name string) (bool, error) {
	return remove(ctx, tx, name)
}

func remove(ctx context.Context, q querier, name string) (bool, error) {
	removed, err := change(ctx, q, `DELETE FROM archive_names WHERE name = $1`, name)
	return removed > 0, err
}
