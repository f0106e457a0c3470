package audit

import (
	"bytes"
	"context"
	"database/sql"
	"errors"

	"golang.org/x/mod/sumdb/tlog"
)

// Verify reads all of the log, holds it to the checkpoint in the storage too, and changes nothing.
func (p *Postgres) Verify(ctx context.Context, trust Trust) (Verdict, error) {
	// Before the tip, so that a good log covers it.
	stored, err := p.storedCheckpoint(ctx)
	if err != nil {
		return Verdict{}, err
	}
	for {
		c := newChecker()
		err := c.absorb(p.check(ctx, c, trust, stored))
		if err != nil || len(c.Problems) == 0 || c.oldest == nil {
			return c.Verdict, err
		}
		// The reading takes no snapshot, which would hold up every vacuum, so it may have been overtaken by pruning.
		if now, err := readTip(ctx, p.db); err != nil || now.first <= *c.oldest {
			return c.Verdict, c.absorb(err)
		}
	}
}

func (t tables) check(ctx context.Context, c *checker, trust Trust, stored string) error {
	at, err := readTip(ctx, t.db)
	if err != nil {
		return err
	}
	signed, err := c.checkSignatures(at.Checkpoint, "audit_head", trust)
	if err != nil {
		return err
	}
	c.edge, c.PrunedBefore = new(edge), at.first
	// oldest is where the first problem is.
	for from := at.first; from < at.Size; {
		before := from
		from, err = t.checkSegment(ctx, c, from, at)
		if err = c.absorb(err); err != nil {
			return err
		}
		if len(c.Problems) > 0 && c.oldest == nil {
			c.oldest = &before
		}
	}
	if len(c.Problems) > 0 {
		return nil
	}
	if c.edge.tree() != signed {
		return damage(rewritten)
	}
	c.watchOutside()
	c.checkWhole(at.Size)
	if at.importing {
		c.problem("the log's import has not finished")
	}
	if err := t.db.QueryRowContext(ctx, `SELECT count(*) FROM audit_pending`).Scan(&c.Unsealed); err != nil {
		return err
	}
	return t.checkStored(ctx, stored)
}

// checkSegment checks the first that starts at from or later, and returns where to look for the next.
func (t tables) checkSegment(ctx context.Context, c *checker, from int64, at tip) (next int64, err error) {
	var within span
	var earliest, latest int64
	var encoded []byte
	err = t.db.QueryRowContext(ctx, `SELECT first_idx, least(end_idx, $2), earliest, latest, edge FROM audit_segments
		WHERE first_idx >= $1 AND first_idx < $2 ORDER BY first_idx LIMIT 1`, from, at.Size).Scan(&within.first, &within.end, &earliest, &latest, &encoded)
	if errors.Is(err, sql.ErrNoRows) {
		return at.Size, damage("audit_segments has nothing from record %d on", from)
	}
	if err != nil {
		return 0, err
	}
	next = max(within.end, within.first+1)
	start, err := decodeEdge(within.first, encoded)
	if err != nil {
		return next, err
	}
	if within.first != from {
		c.problem("audit_segments lacks records %d to %d", from, within.first-1)
	} else if c.edge.size == from && c.edge.tree() != start.tree() {
		c.problem("the segment that starts at record %d does not continue the tree of the one before it", from)
	}
	c.edge = start
	c.watchOutside()

	var found error
	err = t.eachRecord(ctx, Query{}.filter(), within, func(r row) bool {
		found = c.checkRow(r, earliest, latest)
		return found == nil
	})
	if err == nil && found == nil && c.edge.size < within.end {
		found = damage("audit_records: %s removed", recordsWere(c.edge.size, within.end))
	}
	return next, errors.Join(err, found)
}

func (c *checker) checkRow(r row, earliest, latest int64) error {
	if r.index != c.edge.size {
		return damage("audit_records: %s removed", recordsWere(c.edge.size, r.index))
	}
	switch computed := c.edge.push(nil, tlog.RecordHash(r.line)); {
	case !bytes.HasPrefix(r.hashes, computed[:tlog.HashSize]):
		return damage("audit_records: record %d was edited or replaced", r.index)
	case !bytes.Equal(r.hashes, computed):
		return damage("audit_records: the tree has been changed at record %d, or before it together with the records", r.index)
	// Queries and exports leave out what these hide.
	case r.columns != columnsOf(r.line) || r.happened != 0 && (r.happened < earliest || r.happened > latest):
		return damage("audit_records: what record %d is found by has been changed", r.index)
	}
	c.watchOutside()
	c.watchOwn(r.index, r.line)
	return nil
}
