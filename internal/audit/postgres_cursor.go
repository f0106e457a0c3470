package audit

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"sync"
	"time"
)

// leaseTerm is how long a front that has died keeps others from a cursor.
const leaseTerm = 4 * time.Second

// Cursor returns the one of that name, which starts at zero.
func (p *Postgres) Cursor(name string) Cursor { return rowCursor{p.db, name} }

// rowCursor is held by a lease, not by a lock, which a front that is frozen or cut off would keep.
type rowCursor struct {
	db   *sql.DB
	name string
}

func (c rowCursor) Position(ctx context.Context) (at Position, err error) {
	err = c.db.QueryRowContext(ctx, `SELECT next_idx, error FROM audit_cursors WHERE name = $1`, c.name).Scan(&at.Next, &at.Error)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return at, err
}

func (c rowCursor) Advance(ctx context.Context, step Step) (bool, error) {
	holder := rand.Int64()
	var from int64
	err := c.db.QueryRowContext(ctx, `
		INSERT INTO audit_cursors AS c (name, holder, held_until) VALUES ($1, $2, now() + make_interval(secs => $3))
		ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, held_until = excluded.held_until WHERE c.held_until < now()
		RETURNING next_idx`, c.name, holder, leaseTerm.Seconds()).Scan(&from)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	if err != nil {
		return false, err
	}

	held, lose := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	done := make(chan struct{})
	renewing.Go(func() {
		defer lose()
		c.renew(held, holder, done)
	})
	next, failure := step(held, from)
	interrupted := held.Err() != nil
	close(done)
	renewing.Wait()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseTerm/2)
	defer cancel()
	text := new("")
	if failure != nil {
		if next, *text = from, failure.Error(); interrupted {
			text = nil // which says nothing of the reader
		}
	}
	err = c.change(ctx, holder, `held_until = '-infinity', holder = 0, next_idx = $3, error = coalesce($4, error)`, next, text)
	return true, errors.Join(failure, err)
}

// renew returns when done is closed, or well before a lease that it could not renew ends.
func (c rowCursor) renew(ctx context.Context, holder int64, done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-time.After(leaseTerm / 4):
		}
		ctx, cancel := context.WithTimeout(ctx, leaseTerm/2)
		err := c.change(ctx, holder, `held_until = now() + make_interval(secs => $3)`, leaseTerm.Seconds())
		if cancel(); err != nil {
			return
		}
	}
}

func (c rowCursor) change(ctx context.Context, holder int64, assignments string, args ...any) error {
	statement := `UPDATE audit_cursors SET ` + assignments + ` WHERE name = $1 AND holder = $2 RETURNING TRUE`
	err := c.db.QueryRowContext(ctx, statement, append([]any{c.name, holder}, args...)...).Scan(new(bool))
	if errors.Is(err, sql.ErrNoRows) {
		return errors.New("another front has taken over")
	}
	return err
}
