package audit

import (
	"context"
	"maps"
	"slices"
	"time"
)

// maxReleased is how many withheld sandboxes are looked at in one step.
const maxReleased = 1000

// Withheld returns the IDs of a team's sandboxes with await_sink that have ended, and are yet to be released.
// The database lists such a sandbox in the transaction that ends it.
func (p *Postgres) Withheld(ctx context.Context, team string) ([]string, error) {
	return p.sandboxes(ctx, `SELECT sandbox FROM audit_withheld WHERE team = $1`, team)
}

// IsWithheld is Withheld for one sandbox.
func (p *Postgres) IsWithheld(ctx context.Context, sandbox string) (withheld bool, err error) {
	err = p.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT FROM audit_withheld WHERE sandbox = $1)`, sandbox).Scan(&withheld)
	return withheld, err
}

// Release releases a sandbox if the record of its end is before the index confirmed.
func (p *Postgres) Release(ctx context.Context, sandbox string, confirmed int64) (released bool, err error) {
	count, _, err := p.release(ctx, []string{sandbox}, confirmed)
	return count > 0, err
}

// ReleaseAll is Release for each that is withheld. It returns those that have been for longer than grace with
// no record of their end, as when a worker dies between the two. Only one front gets each, and should write that record.
func (p *Postgres) ReleaseAll(ctx context.Context, confirmed int64, grace time.Duration) (unrecorded []string, err error) {
	for {
		oldest, err := p.sandboxes(ctx, `SELECT sandbox FROM audit_withheld ORDER BY since LIMIT $1`, maxReleased)
		if err != nil || len(oldest) == 0 {
			return unrecorded, err
		}
		released, lacking, err := p.release(ctx, oldest, confirmed)
		if err == nil && len(lacking) > 0 {
			lacking, err = p.sandboxes(ctx, `UPDATE audit_withheld SET since = now()
				WHERE sandbox = ANY($1::TEXT[]) AND since < now() - make_interval(secs => $2) RETURNING sandbox`, lacking, grace.Seconds())
			unrecorded = append(unrecorded, lacking...)
		}
		if err != nil || released < maxReleased/2 {
			return unrecorded, err
		}
	}
}

func (p *Postgres) release(ctx context.Context, sandboxes []string, confirmed int64) (released int, unrecorded []string, err error) {
	hashes, lacking := make([]int64, len(sandboxes)), map[string]bool{}
	for i, sandbox := range sandboxes {
		hashes[i], lacking[sandbox] = int64(sandboxHash(sandbox)), true
	}
	var delivered []string
	var index int64
	var line []byte
	err = eachRow(ctx, p.db, []any{&index, &line}, func() bool {
		if event, _ := outlineOf(line); lacking[event.Sandbox] {
			if delete(lacking, event.Sandbox); index < confirmed {
				delivered = append(delivered, event.Sandbox)
			}
		}
		return true
	}, `SELECT idx, line FROM audit_records WHERE ends AND sandbox = ANY($1::BIGINT[]) ORDER BY idx + 0 DESC`, hashes)
	if err == nil && len(delivered) > 0 {
		_, err = p.db.ExecContext(ctx, `DELETE FROM audit_withheld WHERE sandbox = ANY($1::TEXT[])`, delivered)
	}
	if err != nil {
		return 0, nil, err
	}
	return len(delivered), slices.Collect(maps.Keys(lacking)), nil
}

func (p *Postgres) sandboxes(ctx context.Context, statement string, args ...any) (all []string, err error) {
	var id string
	err = eachRow(ctx, p.db, []any{&id}, func() bool {
		all = append(all, id)
		return true
	}, statement, args...)
	return all, err
}
