package store

import (
	"context"
	"database/sql"
)

// Baseline is what is usual for a principal's keys.
type Baseline struct {
	Team, Principal string
	// Revision is zero for one that has never been stored.
	Revision int64
	Encoded  string
}

func scanBaseline(rows *sql.Rows) (b Baseline, err error) {
	err = rows.Scan(&b.Team, &b.Principal, &b.Revision, &b.Encoded)
	return b, err
}

// Baseline returns a principal's.
func (s *Store) Baseline(ctx context.Context, team, principal string) (Baseline, error) {
	return one(query(ctx, s, scanBaseline, `SELECT team, principal, revision, baseline FROM baselines WHERE team = $1 AND principal = $2`, team, principal))
}

// Baselines returns a team's, by principal.
func (s *Store) Baselines(ctx context.Context, team string) ([]Baseline, error) {
	return query(ctx, s, scanBaseline, `SELECT team, principal, revision, baseline FROM baselines WHERE team = $1 ORDER BY principal`, team)
}

// PutBaseline stores the revision after b's. It returns ErrNotFound if another process has done so first.
func (s *Store) PutBaseline(ctx context.Context, b Baseline) error {
	return s.changeOne(ctx, `INSERT INTO baselines (team, principal, revision, baseline) VALUES ($1, $2, CAST($3 AS BIGINT) + 1, $4)
		ON CONFLICT (team, principal) DO UPDATE SET revision = $3 + 1, baseline = $4 WHERE baselines.revision = $3`,
		b.Team, b.Principal, b.Revision, b.Encoded)
}
