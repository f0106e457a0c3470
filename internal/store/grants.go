package store

import (
	"context"
	"database/sql"
	"time"
)

// This file says what fronts have let each worker have, and is for PostgreSQL alone.

// Grant lets a worker have some things of a team's for a time.
func (s *Store) Grant(ctx context.Context, epoch int64, team string, things []string, span time.Duration) error {
	return s.changeOne(ctx, `INSERT INTO grants SELECT epoch, $2, thing, now() + make_interval(secs => $4)
		FROM (SELECT epoch FROM workers WHERE epoch = $1 FOR KEY SHARE) AS worker, (SELECT DISTINCT unnest($3::text[]) AS thing) AS things ORDER BY thing
		ON CONFLICT (epoch, team, thing) DO UPDATE SET until = greatest(grants.until, excluded.until)`, epoch, team, things, span.Seconds())
}

// Grants returns the things of a team's that a worker may have now.
func (s *Store) Grants(ctx context.Context, epoch int64, team string) ([]string, error) {
	return query(ctx, s, scanText, `SELECT thing FROM grants WHERE epoch = $1 AND team = $2 AND until > now()`, epoch, team)
}

// Granted returns the epochs of the workers that may have a thing of a team's.
func (s *Store) Granted(ctx context.Context, team, thing string) ([]int64, error) {
	return query(ctx, s, func(rows *sql.Rows) (epoch int64, err error) {
		err = rows.Scan(&epoch)
		return epoch, err
	}, `SELECT epoch FROM grants WHERE team = $1 AND thing = $2 AND until > now() ORDER BY epoch`, team, thing)
}

// HasServed reports whether a worker has been granted anything. What it may know of a team does not run out.
func (s *Store) HasServed(ctx context.Context, epoch int64) (served bool, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT FROM grants WHERE epoch = $1)`, epoch).Scan(&served)
	return served, err
}

// CheckGranted returns ErrNotFound unless a worker may have one of some things, for whichever team.
func (s *Store) CheckGranted(ctx context.Context, epoch int64, things ...string) error {
	return checkGranted(ctx, s.db, epoch, things)
}

// CheckGrantedIn is CheckGranted within a transaction.
func CheckGrantedIn(ctx context.Context, tx *sql.Tx, epoch int64, things ...string) error {
	return checkGranted(ctx, tx, epoch, things)
}

func checkGranted(ctx context.Context, on querier, epoch int64, things []string) error {
	_, err := one(queryOn(ctx, on, scanText, `SELECT thing FROM grants WHERE epoch = $1 AND thing = ANY ($2) AND until > now() LIMIT 1`, epoch, things))
	return err
}
