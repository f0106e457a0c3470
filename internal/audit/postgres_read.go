package audit

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"golang.org/x/mod/sumdb/tlog"
)

const (
	// Pages grow from the first size to the last, since many readers want only a few records.
	firstPage, lastPage = 128, 2048
	maxPageBytes        = 8 << 20
)

// Scan passes each of a sandbox's events to visit, oldest first.
func (p *Postgres) Scan(sandbox string, visit func(Stored)) error { return scan(p, sandbox, visit) }

// Read passes events to visit until it returns false. It returns the index that follows the last record there was.
func (p *Postgres) Read(ctx context.Context, query Query, visit func(Stored) bool) (end int64, err error) {
	// A line has no index until it is sealed. What a damaged log had signed can still be read.
	var latest Checkpoint
	if !query.Sealed {
		latest, err = p.Seal(ctx)
	}
	if query.Sealed || isDamage(err) {
		var t tip
		t, err = readTip(ctx, p.db)
		latest = t.Checkpoint
	}
	if err != nil {
		return 0, err
	}
	return latest.Size, p.read(ctx, query.filter(), latest.Size, visit)
}

func (t tables) read(ctx context.Context, want filter, end int64, visit func(Stored) bool) error {
	within := span{want.From, end}
	if want.Sandbox == "" && (!want.Since.IsZero() || !want.Until.IsZero()) {
		var first, past int64
		err := t.db.QueryRowContext(ctx, `SELECT coalesce(min(first_idx), 0), coalesce(max(end_idx), 0) FROM audit_segments WHERE latest >= $1 AND earliest <= $2`,
			want.since, want.until).Scan(&first, &past)
		if err != nil {
			return err
		}
		within = span{max(within.first, first), min(end, past)}
	}
	return t.eachRecord(ctx, want, within, func(r row) bool {
		if leaf := tlog.RecordHash(r.line); !bytes.HasPrefix(r.hashes, leaf[:]) {
			return !want.Flawed || visit(Stored{Index: r.index, Flaw: Damaged})
		}
		return want.pass(r.index, r.line, visit)
	})
}

type row struct {
	index int64
	columns
	hashes, line []byte
}

// eachRecord holds no connection while it calls visit, which may be slow or need one.
func (t tables) eachRecord(ctx context.Context, want filter, within span, visit func(row) bool) error {
	statement, selectors := want.statement()
	for limit := firstPage; within.first < within.end; limit = min(4*limit, lastPage) {
		var page []row
		var r row
		size := 0
		err := eachRow(ctx, t.db, []any{&r.index, &r.happened, &r.sandbox, &r.family, &r.ends, &r.hashes, &r.line}, func() bool {
			page, size = append(page, r), size+len(r.line)
			return size < maxPageBytes
		}, statement, append([]any{within.first, within.end, want.since, want.until, limit}, selectors...)...)
		if err != nil {
			return err
		}
		for _, r := range page {
			if !visit(r) {
				return nil
			}
		}
		switch {
		case size >= maxPageBytes:
			limit = len(page)/4 + 1 // the rest of a page is fetched in vain
		case len(page) < limit:
			return nil
		}
		if want.Backward {
			within.end = r.index
		} else {
			within.first = r.index + 1
		}
	}
	return nil
}

// statement returns the query for a page, and its arguments from the sixth on. Only one index fits each.
func (f filter) statement() (string, []any) {
	order, direction, selected := "idx + 0", "", ""
	var selectors []any
	switch sandbox := int64(f.sandbox); {
	case f.Sandbox != "" && f.Action != "":
		selected, selectors = "AND sandbox = $6 AND family + 0 = $7", []any{sandbox, familyHash(f.Action)}
	case f.Sandbox != "":
		selected, selectors = "AND sandbox = $6", []any{sandbox}
	case f.Action != "":
		selected, selectors = "AND family = $6", []any{familyHash(f.Action)}
	default:
		order = "idx"
	}
	if f.Backward {
		direction = "DESC"
	}
	return fmt.Sprintf(`SELECT idx, happened, sandbox, family, ends, hashes, line FROM audit_records
		WHERE %[1]s >= $1 AND %[1]s < $2 AND happened BETWEEN $3 AND $4 %[2]s ORDER BY %[1]s %[3]s LIMIT $5`, order, selected, direction), selectors
}

// Export writes a sandbox's records with their proofs. It writes nothing of a log that it finds damaged.
func (p *Postgres) Export(ctx context.Context, sandbox string, to io.Writer) error {
	if _, err := p.Seal(ctx); err != nil {
		return err
	}
	t, err := readTip(ctx, p.db)
	if err != nil {
		return err
	}
	return exporter{
		key: p.signer, checkpoint: t.Checkpoint, first: t.first, hashes: t.hashReader(ctx, p.db),
		read: func(want filter, visit func(Stored) bool) error { return p.read(ctx, want, t.Size, visit) },
		pruned: func() (bool, error) {
			now, err := readTip(ctx, p.db)
			return now.first > t.first, err
		},
	}.write(sandbox, to)
}
