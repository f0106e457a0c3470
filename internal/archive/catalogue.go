package archive

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/caisson-sandbox/caisson/internal/bucket"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

// Catalogue is the Index itself. Any number may share a database and a bucket.
// It asks nobody's rights: whoever passes calls on to it decides about names.
type Catalogue struct {
	db     *sql.DB
	bucket *bucket.Bucket
	// relayRoom counts the bytes of uploads that are in memory to be checked.
	relayRoom *semaphore.Weighted
	accepting singleflight.Group
}

// NewCatalogue needs a database that the store has migrated.
func NewCatalogue(db *sql.DB, b *bucket.Bucket) *Catalogue {
	return &Catalogue{db: db, bucket: b, relayRoom: semaphore.NewWeighted(4 * PartSize)}
}

// querier is a database or a transaction.
type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func column(ctx context.Context, q querier, query string, args ...any) (values []string, _ error) {
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var value string
		if err := rows.Scan(&value); err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, rows.Err()
}

func change(ctx context.Context, q querier, query string, args ...any) (rows int64, _ error) {
	result, err := q.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// Commit implements Index, with no fence.
func (c *Catalogue) Commit(ctx context.Context, commit Commit) (Lacking, error) {
	return c.CommitFenced(ctx, commit, func(context.Context, *sql.Tx) error { return nil })
}

// CommitFenced binds the name only if fence succeeds, and in the same transaction.
func (c *Catalogue) CommitFenced(ctx context.Context, commit Commit, fence func(context.Context, *sql.Tx) error) (Lacking, error) {
	for _, err := range []error{checkName(commit.Name), checkName(commit.Writer), commit.Set.check()} {
		if err != nil {
			return Lacking{}, err
		}
	}
	parts := commit.Set.parts()
	if lacking, err := c.Offer(ctx, Offer{parts, commit.Sent}); err != nil || len(lacking.Uploads) > 0 {
		return lacking, err
	}
	absent, err := c.bind(ctx, commit, fence)
	if err != nil {
		return Lacking{}, err
	}
	return c.invite(ctx, parts, absent)
}

// bind returns the digests that a sweep has taken since they were offered, and then has done nothing.
func (c *Catalogue) bind(ctx context.Context, commit Commit, fence func(context.Context, *sql.Tx) error) (absent []string, _ error) {
	files, err := json.Marshal(commit.Set.Files)
	if err != nil {
		return nil, err
	}
	tx, err := c.db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback() }() // it fails after a commit
	if err := fence(ctx, tx); err != nil {
		return nil, err
	}
	digests := digestsOf(commit.Set.parts())
	if absent, err = relyOn(ctx, tx, digests); err != nil || len(absent) > 0 {
		return absent, err
	}
	bound, err := change(ctx, tx, `
		INSERT INTO archive_names AS old (name, about, files, parts, writer, sequence) VALUES ($1, $2, $3, $4, $5, $6)
		ON CONFLICT (name) DO UPDATE SET about = $2, files = $3, parts = $4, writer = $5, sequence = $6, committed_at = now()
		WHERE old.writer <> $5 OR old.sequence <= $6`,
		commit.Name, []byte(commit.Set.About), files, digests, commit.Writer, commit.Sequence)
	if err != nil {
		return nil, err
	}
	if bound == 0 {
		return nil, fault.New(fault.Conflict, "%s has been written again since", commit.Name)
	}
	return nil, tx.Commit()
}

// relyOn takes parts out of the sweep's reach for a Grace, and returns the digests of those that are not there.
func relyOn(ctx context.Context, q querier, digests []string) (absent []string, _ error) {
	// A part that is in use is not written to, so the many commits that share an image do not queue.
	if _, err := q.ExecContext(ctx, `
		UPDATE archive_parts SET unneeded_since = NULL WHERE digest IN (
			SELECT digest FROM archive_parts WHERE digest = ANY($1) AND unneeded_since IS NOT NULL ORDER BY digest FOR UPDATE)`, digests); err != nil {
		return nil, err
	}
	return column(ctx, q, `
		SELECT wanted FROM unnest(CAST($1 AS TEXT[])) AS wanted WHERE NOT EXISTS (SELECT FROM archive_parts WHERE digest = wanted)`, digests)
}

// Lookup implements Index.
func (c *Catalogue) Lookup(ctx context.Context, lookup Lookup) (set Set, _ error) {
	var about, files []byte
	if err := c.db.QueryRowContext(ctx, `SELECT about, files FROM archive_names WHERE name = $1`, lookup.Name).Scan(&about, &files); err != nil {
		return set, explainAbsence(err, lookup.Name)
	}
	set.About = about
	err := json.Unmarshal(files, &set.Files)
	return set, err
}

// About returns what a name's writer said of it.
func (c *Catalogue) About(ctx context.Context, name string) (json.RawMessage, error) {
	var about []byte
	err := c.db.QueryRowContext(ctx, `SELECT about FROM archive_names WHERE name = $1`, name).Scan(&about)
	return about, explainAbsence(err, name)
}

func explainAbsence(err error, name string) error {
	if errors.Is(err, sql.ErrNoRows) {
		return fault.New(fault.NotFound, "the archive has no %.200q", name)
	}
	return err
}

// Locate implements Index.
func (c *Catalogue) Locate(ctx context.Context, locate Locate) (Located, error) {
	if err := checkParts(locate.Parts, batch); err != nil {
		return Located{}, err
	}
	digests := digestsOf(locate.Parts)
	keys, err := column(ctx, c.db, `
		SELECT key FROM archive_parts WHERE digest = ANY($2) AND EXISTS (SELECT FROM archive_names WHERE name = $1 AND parts @> $2)
		ORDER BY digest`, locate.Name, digests)
	if err != nil {
		return Located{}, err
	}
	if len(keys) != len(digests) {
		return Located{}, fault.New(fault.Conflict, "%.200q has no such parts: it has been replaced or removed", locate.Name)
	}
	located := Located{Passes: map[string]bucket.Pass{}}
	for i, key := range keys {
		if located.Passes[digests[i]], err = c.bucket.PassToGet(ctx, key); err != nil {
			return Located{}, err
		}
	}
	return located, nil
}

// Vouch records that the programs with these fingerprints may be run, whoever has sent them.
func (c *Catalogue) Vouch(ctx context.Context, fingerprints ...string) error {
	for _, fingerprint := range fingerprints {
		if !IsDigest(fingerprint) {
			return fault.New(fault.Invalid, "a fingerprint is a SHA-256 in hex, and %.64q is not", fingerprint)
		}
		if _, err := c.db.ExecContext(ctx, `INSERT INTO archive_vouched (fingerprint) VALUES ($1) ON CONFLICT DO NOTHING`, fingerprint); err != nil {
			return err
		}
	}
	return nil
}

// Vouched implements Index.
func (c *Catalogue) Vouched(ctx context.Context, question Vouched) (bool, error) {
	found, err := column(ctx, c.db, `SELECT fingerprint FROM archive_vouched WHERE fingerprint = $1`, question.Fingerprint)
	return len(found) > 0, err
}
