package store

import (
	"context"
	"fmt"
	"math"
	"time"
)

// Take takes one from a bucket that holds a minute's worth, refills evenly and is shared by all fronts.
// If it is empty, wait is how long until it has one. A new rate starts with a full bucket.
// Only PostgreSQL has the table: a single machine counts in memory.
func (s *Store) Take(ctx context.Context, team string, resource Resource, role string, perMinute float64) (wait time.Duration, err error) {
	if !(perMinute >= 1) {
		return 0, fmt.Errorf("a rate of %v a minute would never allow a call", perMinute)
	}
	var tokens float64
	var granted bool
	// The clock is read once the row is locked, so it does not run backwards for a call that had to wait.
	err = s.db.QueryRowContext(ctx, `INSERT INTO rates (team, resource, role, per_minute, tokens, counted_at, granted)
		VALUES ($1, $2, $3, $4, CAST($4 AS DOUBLE PRECISION) - 1, clock_timestamp(), TRUE)
		ON CONFLICT (team, resource, role) DO UPDATE SET (per_minute, tokens, counted_at, granted) = (
			SELECT $4, CASE WHEN held >= 1 THEN held - 1 ELSE held END, at, held >= 1 FROM (
				SELECT at, CASE WHEN rates.per_minute <> $4 THEN $4
					ELSE least($4, rates.tokens + greatest(date_part('epoch', at - rates.counted_at), 0) * $4 / 60) END AS held
				FROM (SELECT clock_timestamp() AS at) AS clock) AS refilled)
		RETURNING tokens, granted`, team, resource, role, perMinute).Scan(&tokens, &granted)
	if err != nil || granted {
		return 0, err
	}
	return time.Duration(math.Ceil((1 - tokens) / perMinute * float64(time.Minute))), nil
}
