package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

// Worker is one run of a worker. This file is for PostgreSQL alone, and its times are the database's.
type Worker struct {
	Epoch         int64
	Name, Address string
	// Run is the worker's own name for this run.
	Run string
	// Unseen is how long it is since any front heard from it.
	Unseen time.Duration
}

const workerColumns = `epoch, name, address, run, extract(epoch FROM clock_timestamp() - seen_at)::float8`

// Holder is what its reservations have as their node.
func (w Worker) Holder() string { return fmt.Sprint(w.Name, "/", w.Epoch) }

func scanWorker(rows *sql.Rows) (w Worker, err error) {
	var unseen float64
	err = rows.Scan(&w.Epoch, &w.Name, &w.Address, &w.Run, &unseen)
	w.Unseen = time.Duration(unseen * float64(time.Second))
	return w, err
}

// EnrolWorker returns the run that has an address, which is this one unless another has not been retired.
func (s *Store) EnrolWorker(ctx context.Context, w Worker) (_ Worker, isNew bool, _ error) {
	added, err := one(query(ctx, s, scanWorker, `INSERT INTO workers (name, address, run) VALUES ($1, $2, $3)
		ON CONFLICT (address) DO NOTHING RETURNING `+workerColumns, w.Name, w.Address, w.Run))
	if !errors.Is(err, ErrNotFound) {
		return added, err == nil, err
	}
	found, err := one(query(ctx, s, scanWorker, `SELECT `+workerColumns+` FROM workers WHERE address = $1`, w.Address))
	return found, false, err
}

// Worker returns the run of an epoch, unless it has been retired.
func (s *Store) Worker(ctx context.Context, epoch int64) (Worker, error) {
	return one(query(ctx, s, scanWorker, `SELECT `+workerColumns+` FROM workers WHERE epoch = $1`, epoch))
}

// Workers notes that some have been heard from, and returns all.
func (s *Store) Workers(ctx context.Context, heard []int64) ([]Worker, error) {
	// One that is locked is being marked by another front, or retired.
	_, err := s.db.ExecContext(ctx, `UPDATE workers SET seen_at = now()
		WHERE epoch IN (SELECT epoch FROM workers WHERE epoch = ANY ($1) FOR NO KEY UPDATE SKIP LOCKED)`, heard)
	if err != nil {
		return nil, err
	}
	return query(ctx, s, scanWorker, `SELECT `+workerColumns+` FROM workers ORDER BY epoch`)
}

// RetireWorker ends a run that has been unseen for so long, and returns the sandboxes that end with it. Those in storage
// are left for others. It returns ErrNotFound if the run has been seen since, or has been retired.
func (s *Store) RetireWorker(ctx context.Context, w Worker, unseen time.Duration, cause string) (lost []Sandbox, _ error) {
	// Two at once would take the rows of sandbox_counts in different orders.
	err := s.inTurn(ctx, "retirements", func(tx *sql.Tx) (err error) {
		err = oneRow(tx.ExecContext(ctx, `DELETE FROM workers WHERE epoch = $1 AND seen_at <= clock_timestamp() - make_interval(secs => $2)`, w.Epoch, unseen.Seconds()))
		if err != nil {
			return err
		}
		// One statement, so that a resume which is being confirmed is on one side of it or the other.
		all, err := queryOn(ctx, tx, scanSandbox, `UPDATE sandboxes SET epoch = -epoch,
			cause = CASE WHEN state = 'running' AND NOT moving THEN $2 ELSE cause END,
			end_at = CASE WHEN state = 'running' AND NOT moving THEN $3 ELSE end_at END,
			state = CASE WHEN state = 'running' AND NOT moving THEN 'ended' ELSE state END
			WHERE epoch = $1 AND state <> 'ended' RETURNING `+sandboxColumns, w.Epoch, cause, time.Now().UnixMilli())
		for _, b := range all {
			if b.State == Ended {
				lost = append(lost, b)
			}
		}
		if err == nil {
			_, err = tx.ExecContext(ctx, `DELETE FROM reservations WHERE node = $1`, w.Holder())
		}
		return err
	})
	return lost, err
}

// Pin says which worker a call with an idempotency key has been sent to.
type Pin struct {
	Team, Principal, Key string
	Epoch                int64
}

// Pin returns ErrNotFound if the key has one, or the worker has been retired.
func (s *Store) Pin(ctx context.Context, p Pin) error {
	return s.changeOne(ctx, `INSERT INTO requests (team, principal, key, epoch) SELECT $1, $2, $3, epoch FROM workers WHERE epoch = $4 FOR KEY SHARE
		ON CONFLICT DO NOTHING`, p.Team, p.Principal, p.Key, p.Epoch)
}

// Pinned returns a key's pin, and whether that is only seconds old.
func (s *Store) Pinned(ctx context.Context, p Pin) (_ Pin, isFresh bool, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT epoch, pinned_at > now() - interval '3 seconds' FROM requests WHERE team = $1 AND principal = $2 AND key = $3`,
		p.Team, p.Principal, p.Key).Scan(&p.Epoch, &isFresh)
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrNotFound
	}
	return p, isFresh, err
}

// Unpin removes one.
func (s *Store) Unpin(ctx context.Context, p Pin) error {
	_, err := s.db.ExecContext(ctx, `DELETE FROM requests WHERE team = $1 AND principal = $2 AND key = $3 AND epoch = $4`, p.Team, p.Principal, p.Key, p.Epoch)
	return err
}

// ForgetLapsed removes the grants that have run out, and the pins that fronts which died have left.
func (s *Store) ForgetLapsed(ctx context.Context) error {
	_, err := s.db.ExecContext(ctx, `WITH lapsed AS (DELETE FROM grants WHERE until < now()) DELETE FROM requests WHERE pinned_at < now() - interval '1 day'`)
	return err
}

// Changes returns a number above zero, which rises with each change to any team or secret.
func (s *Store) Changes(ctx context.Context) (count int64, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT count FROM changes`).Scan(&count)
	return count, err
}

// KeysByID returns those that exist of some keys, whatever their teams.
func (s *Store) KeysByID(ctx context.Context, ids []string) ([]Key, error) {
	return query(ctx, s, scanKey, selectKeys+`WHERE id = ANY ($1)`, ids)
}
