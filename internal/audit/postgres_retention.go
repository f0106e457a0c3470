package audit

import (
	"context"
	"time"
)

// Prune removes the oldest segments that are past the retention, but no record from the index keepFrom on.
// It leaves that to another front that is at it.
func (p *Postgres) Prune(ctx context.Context, keep Retention, keepFrom int64) error {
	if keep == (Retention{}) {
		return nil
	}
	_, err := p.Cursor("retention").Advance(ctx, func(ctx context.Context, _ int64) (int64, error) {
		if err := p.closeIfOld(ctx, keep.Age); err != nil {
			return 0, err
		}
		expired, err := p.expired(ctx, keep, keepFrom)
		if err != nil || len(expired) == 0 {
			return 0, err
		}
		// Signed first, since a gap that no record explains fails verification.
		if err := p.Record(Event{Action: pruneAction, Details: Details{"before": expired[len(expired)-1].end}}); err != nil {
			return 0, err
		}
		if _, err := p.seal(ctx); err != nil {
			return 0, err
		}
		for _, one := range expired {
			if err := p.remove(ctx, one); err != nil {
				return 0, err
			}
		}
		return 0, nil
	})
	return err
}

// remove takes the tree's lock, since a sealer reads the oldest edge and the records after it in two steps.
func (t tables) remove(ctx context.Context, segment span) error {
	return t.grow(ctx, func(g *growth) error {
		_, err := g.tx.ExecContext(ctx, `WITH segment AS (DELETE FROM audit_segments WHERE first_idx = $1)
			DELETE FROM audit_records WHERE idx >= $1 AND idx < $2`, segment.first, segment.end)
		return err
	})
}

// closeIfOld lets a quiet log's records expire, at most a quarter of their age or a day late.
func (t tables) closeIfOld(ctx context.Context, age time.Duration) error {
	if age == 0 {
		return nil
	}
	return t.grow(ctx, func(g *growth) error {
		var old bool
		err := g.tx.QueryRowContext(ctx, `SELECT EXISTS (SELECT FROM audit_segments WHERE first_idx = $1 AND earliest <= $2)`,
			g.live, time.Now().Add(-min(age/4, 24*time.Hour)).UnixMilli()).Scan(&old)
		if err != nil || !old {
			return err
		}
		return g.startSegment(ctx)
	})
}

// expired returns the segments that may go, oldest first. The newest never may.
func (t tables) expired(ctx context.Context, keep Retention, keepFrom int64) (expired []span, err error) {
	var one span
	var latest, remaining int64
	cutoff := time.Now().Add(-keep.Age).UnixMilli()
	err = eachRow(ctx, t.db, []any{&one.first, &one.end, &latest, &remaining}, func() bool {
		goes := one.end <= keepFrom && (keep.Age != 0 && latest < cutoff || keep.Size != 0 && remaining > keep.Size)
		if goes {
			expired = append(expired, one)
		}
		return goes
	}, `SELECT first_idx, end_idx, latest, ((SELECT sum(bytes) FROM audit_segments) - sum(bytes) OVER (ORDER BY first_idx) + bytes)::BIGINT
		FROM audit_segments WHERE first_idx < (SELECT max(first_idx) FROM audit_segments) ORDER BY first_idx LIMIT 4096`)
	return expired, err
}
