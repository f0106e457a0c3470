package audit

import (
	"context"
	"time"
)

// maxSealed is how many records are sealed under one hold of the lock.
const maxSealed = 4096

// Seal brings under a checkpoint all that any front has committed, and all that this one has noted.
func (p *Postgres) Seal(ctx context.Context) (Checkpoint, error) {
	if err := p.flush(ctx, false); err != nil {
		return Checkpoint{}, err
	}
	return p.seal(ctx)
}

func (p *Postgres) seal(ctx context.Context) (latest Checkpoint, err error) {
	began := time.Now()
	var last int64
	err = p.db.QueryRowContext(ctx, `
		SELECT coalesce((SELECT max(id) FROM audit_pending), 0), coalesce(max(size), 0), coalesce(max(note), ''), coalesce(max(public_key), '') FROM audit_head`,
	).Scan(&last, &latest.Size, &latest.Note, &latest.Key)
	if err != nil {
		return Checkpoint{}, err
	}
	if last != 0 || latest.Key != p.signer.public || p.damage() != nil {
		if latest, err = p.sealInTurn(ctx, began, last); err != nil {
			return Checkpoint{}, err
		}
	}
	p.state.Lock()
	defer p.state.Unlock()
	if p.lastCommit.Before(began) {
		p.unsealedSince = time.Time{}
	} else if p.unsealedSince.Before(began) {
		p.unsealedSince = began
	}
	return latest, nil
}

// sealInTurn lets the callers that wait together share a seal.
func (p *Postgres) sealInTurn(ctx context.Context, asked time.Time, last int64) (Checkpoint, error) {
	select {
	case p.sealing <- struct{}{}:
		defer func() { <-p.sealing }()
	case <-ctx.Done():
		return Checkpoint{}, ctx.Err()
	}
	if p.lastSealBegan.After(asked) {
		return p.lastSeal, nil
	}
	return p.sealUpTo(ctx, last)
}

// sealUpTo seals at least the lines that are committed and have an ID up to last.
func (p *Postgres) sealUpTo(ctx context.Context, last int64) (latest Checkpoint, err error) {
	for {
		var ids []int64
		var whole bool
		began := time.Now()
		err = p.grow(ctx, func(g *growth) (err error) {
			ids, whole, err = g.takePending(ctx)
			latest = g.Checkpoint
			return err
		})
		if err == nil || isDamage(err) {
			p.state.Lock()
			p.damaged = err
			p.state.Unlock()
		}
		if err != nil {
			return Checkpoint{}, err
		}
		if p.unvacuumed.Add(int64(len(ids))); whole {
			p.lastSeal, p.lastSealBegan = latest, began
		}
		if whole || ids[len(ids)-1] >= last {
			return latest, nil
		}
	}
}

// takePending moves the oldest lines into the tree, and reports whether that was all of them.
func (g *growth) takePending(ctx context.Context) (ids []int64, whole bool, err error) {
	if g.importing {
		return nil, false, damage(`the audit log's import has not finished: run "caisson migrate" again`)
	}
	var id, size int64
	var line []byte
	var lines [][]byte
	err = eachRow(ctx, g.tx, []any{&id, &line}, func() bool {
		ids, lines, size = append(ids, id), append(lines, line), size+int64(len(line))
		return true
	}, `SELECT id, line FROM (
			SELECT id, line, sum(length(line)) OVER (ORDER BY id) - length(line) AS earlier
			FROM (SELECT id, line FROM audit_pending ORDER BY id LIMIT $1) AS oldest) AS summed
		WHERE earlier < $2 ORDER BY id`, maxSealed, g.segmentSize)
	if err != nil || len(ids) == 0 && g.Key == g.signer.public {
		return nil, true, err
	}
	if len(ids) > 0 {
		// By ID, not by range: a line with a lower one may have been committed since.
		if _, err := g.tx.ExecContext(ctx, `DELETE FROM audit_pending WHERE id = ANY($1::BIGINT[])`, ids); err != nil {
			return nil, false, err
		}
		if err := g.extend(ctx, lines); err != nil {
			return nil, false, err
		}
	}
	return ids, len(ids) < maxSealed && size < g.segmentSize, g.sign(ctx)
}
