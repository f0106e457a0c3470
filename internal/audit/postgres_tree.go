package audit

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"math/bits"
	"strings"

	"golang.org/x/mod/sumdb/tlog"
)

const (
	// treeLock is the advisory lock under which the tree grows.
	treeLock = 0x6175646974 // "audit"
	// rowOverhead is about what a record takes beside its line and hashes, with its indexes.
	rowOverhead = 160
)

// tables is the tree in the database.
type tables struct {
	db          *sql.DB
	signer      *signer
	segmentSize int64
}

func newTables(db *sql.DB, key *signer, segmentSize int64) tables {
	if segmentSize <= 0 || segmentSize > maxSegmentRows {
		segmentSize = maxSegmentRows
	}
	return tables{db, key, segmentSize}
}

// querier is the database, or a transaction.
type querier interface {
	QueryContext(ctx context.Context, statement string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, statement string, args ...any) *sql.Row
}

// eachRow scans a row into the targets, and goes on while visit returns true.
func eachRow(ctx context.Context, on querier, targets []any, visit func() bool, statement string, args ...any) error {
	rows, err := on.QueryContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil || !visit() {
			return err
		}
	}
	return rows.Err()
}

// tip is the two ends of the tree at one moment.
type tip struct {
	Checkpoint
	importing bool
	// first is the index of the oldest record that is kept, and firstEdge the tree's edge there.
	first     int64
	firstEdge []byte
}

func readTip(ctx context.Context, on querier) (t tip, err error) {
	err = on.QueryRowContext(ctx, `
		SELECT size, note, public_key, importing, coalesce(first_idx, 0), edge FROM audit_head
		LEFT JOIN (SELECT first_idx, edge FROM audit_segments ORDER BY first_idx LIMIT 1) AS oldest ON TRUE`,
	).Scan(&t.Size, &t.Note, &t.Key, &t.importing, &t.first, &t.firstEdge)
	if errors.Is(err, sql.ErrNoRows) || t.Size < t.first || t.first < 0 {
		return tip{}, damage("audit_head, which has the latest checkpoint, is missing or wrong")
	}
	return t, err
}

// decodeEdge undoes encode.
func decodeEdge(size int64, encoded []byte) (*edge, error) {
	if size < 0 || len(encoded) != bits.OnesCount64(uint64(size))*tlog.HashSize {
		return nil, damage("the segment that starts at record %d has a damaged edge", size)
	}
	e := &edge{size: size}
	for level := range e.levels {
		if size>>level&1 == 1 {
			encoded = encoded[copy(e.levels[level][:], encoded):]
		}
	}
	return e, nil
}

// hashReader serves any proof or root from the oldest kept record on, with one query a call at most.
func (t tip) hashReader(ctx context.Context, on querier) tlog.HashReader {
	// recent has, by record, what neighbours' proofs share.
	recent := map[int64][]byte{}
	return tlog.HashReaderFunc(func(indexes []int64) ([]tlog.Hash, error) {
		start, err := decodeEdge(t.first, t.firstEdge)
		if err != nil {
			return nil, err
		}
		if len(recent) > 4096 {
			clear(recent)
		}
		var wanted []int64
		for _, index := range indexes {
			if _, record := completedBy(index); record >= t.first && recent[record] == nil {
				wanted = append(wanted, record)
			}
		}
		if len(wanted) > 0 {
			var record int64
			var stored []byte
			err = eachRow(ctx, on, []any{&record, &stored}, func() bool {
				recent[record] = stored
				return true
			}, `SELECT idx, hashes FROM audit_records WHERE idx = ANY($1::BIGINT[])`, wanted)
			if err != nil {
				return nil, err
			}
		}
		found := make([]tlog.Hash, len(indexes))
		for i, index := range indexes {
			switch level, record := completedBy(index); {
			case record < t.first:
				found[i] = start.levels[level]
			case len(recent[record]) < (level+1)*tlog.HashSize:
				return nil, damage("record %d, or its part of the tree, is missing", record)
			default:
				copy(found[i][:], recent[record][level*tlog.HashSize:])
			}
		}
		return found, nil
	})
}

// completedBy returns the height of a stored hash, and the last record under it.
func completedBy(index int64) (level int, record int64) {
	level, n := tlog.SplitStoredHashIndex(index)
	return level, (n+1)<<level - 1
}

func readEdge(size int64, from tlog.HashReader) (*edge, error) {
	var indexes []int64
	for level := range bits.Len64(uint64(size)) {
		if size>>level&1 == 1 {
			indexes = append(indexes, tlog.StoredHashIndex(level, size>>level-1))
		}
	}
	found, err := from.ReadHashes(indexes)
	if err != nil {
		return nil, err
	}
	var encoded []byte
	for _, hash := range found {
		encoded = append(encoded, hash[:]...)
	}
	return decodeEdge(size, encoded)
}

// columns are what queries select a record by. A line that is no event has zeroes.
type columns struct {
	happened, sandbox, family int64
	ends                      bool
}

func columnsOf(line []byte) columns {
	event, ok := outlineOf(line)
	if !ok {
		return columns{}
	}
	return columns{event.Time.UnixMilli(), int64(sandboxHash(event.Sandbox)), familyHash(event.Action), endsSandbox(event.Action)}
}

func familyHash(action string) int64 {
	family, _, _ := strings.Cut(action, ".")
	return int64(sandboxHash(family))
}

// growth is a transaction that holds the tree's lock.
type growth struct {
	tables
	tx *sql.Tx
	tip
	edge *edge
	// live is where the newest segment starts, and liveBytes is below zero if the next record starts another.
	live, liveBytes int64
}

// grow checks the tree against the last signature before change sees it, so that no other tree is ever signed as its successor.
func (t tables) grow(ctx context.Context, change func(*growth) error) error {
	tx, err := t.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	// A front that freezes with the lock soon loses it. Statistics mean little for a table that fills and empties each second.
	_, err = tx.ExecContext(ctx, `SELECT set_config('idle_in_transaction_session_timeout', '3s', TRUE), set_config('enable_seqscan', 'off', TRUE),
		set_config('enable_bitmapscan', 'off', TRUE), set_config('jit', 'off', TRUE), pg_advisory_xact_lock($1)`, int64(treeLock))
	if err != nil {
		return err
	}
	g := &growth{tables: t, tx: tx}
	if err := g.load(ctx); err != nil {
		return err
	}
	if err := change(g); err != nil {
		return err
	}
	return tx.Commit()
}

func (g *growth) load(ctx context.Context) (err error) {
	if g.tip, err = readTip(ctx, g.tx); err != nil {
		return err
	}
	var end int64
	err = g.tx.QueryRowContext(ctx, `
		SELECT coalesce((SELECT max(idx) + 1 FROM audit_records), 0), coalesce(first_idx, 0), coalesce(bytes, -1) FROM (SELECT) AS always
		LEFT JOIN (SELECT first_idx, bytes FROM audit_segments ORDER BY first_idx DESC LIMIT 1) AS live ON TRUE`).Scan(&end, &g.live, &g.liveBytes)
	if err != nil {
		return err
	}
	if g.edge, err = readEdge(g.Size, g.hashReader(ctx, g.tx)); err != nil {
		return err
	}
	switch {
	case end > g.Size:
		return damage("the audit log has records that its checkpoint does not cover")
	case g.Size == 0: // nothing is bound to a key yet
		return nil
	case g.Key != g.signer.public:
		return damage("the audit log was signed with another key")
	case g.signer.checkpoint(g.edge.tree()) != g.Note:
		return damage("the audit log's tree is not the one that was last signed")
	}
	return nil
}

// startSegment makes an empty one the newest.
func (g *growth) startSegment(ctx context.Context) error {
	g.live, g.liveBytes = g.edge.size, 0
	_, err := g.tx.ExecContext(ctx, `INSERT INTO audit_segments (first_idx, end_idx, earliest, latest, bytes, edge) VALUES ($1, $1, $2, 0, 0, $3)`,
		g.live, int64(math.MaxInt64), append([]byte{}, g.edge.encode()...))
	return err
}

// extend makes leaves of lines.
func (g *growth) extend(ctx context.Context, lines [][]byte) error {
	if g.liveBytes < 0 || g.liveBytes >= g.segmentSize {
		if err := g.startSegment(ctx); err != nil {
			return err
		}
	}
	count, from := len(lines), g.edge.size
	happened, sandboxes, families := make([]int64, count), make([]int64, count), make([]int64, count)
	ends, stored := make([]bool, count), make([][]byte, count)
	earliest, latest := int64(math.MaxInt64), int64(0)
	for i, line := range lines {
		c := columnsOf(line)
		happened[i], sandboxes[i], families[i], ends[i] = c.happened, c.sandbox, c.family, c.ends
		stored[i] = g.edge.push(nil, tlog.RecordHash(line))
		if g.liveBytes += int64(len(line) + len(stored[i]) + rowOverhead); c.happened != 0 {
			earliest, latest = min(earliest, c.happened), max(latest, c.happened)
		}
	}
	_, err := g.tx.ExecContext(ctx, `
		WITH segment AS (
			UPDATE audit_segments SET end_idx = $2, earliest = least(earliest, $3), latest = greatest(latest, $4), bytes = $5 WHERE first_idx = $1)
		INSERT INTO audit_records (idx, happened, sandbox, family, ends, hashes, line)
		SELECT $6::BIGINT + number - 1, happened, sandbox, family, ends, hashes, line
		FROM unnest($7::BIGINT[], $8::BIGINT[], $9::BIGINT[], $10::BOOLEAN[], $11::BYTEA[], $12::BYTEA[])
			WITH ORDINALITY AS leaves (happened, sandbox, family, ends, hashes, line, number)`,
		g.live, g.edge.size, earliest, latest, g.liveBytes, from, happened, sandboxes, families, ends, stored, lines)
	return err
}

// sign makes the edge the head.
func (g *growth) sign(ctx context.Context) error {
	g.Checkpoint = Checkpoint{g.edge.size, g.signer.checkpoint(g.edge.tree()), g.signer.public}
	_, err := g.tx.ExecContext(ctx, `UPDATE audit_head SET size = $1, note = $2, public_key = $3, importing = $4`, g.Size, g.Note, g.Key, g.importing)
	return err
}
