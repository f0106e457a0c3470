package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

// This file says which worker has each sandbox, and is for PostgreSQL alone. A row that none has keeps its last epoch, negated.

const addToWorker = `INSERT INTO sandboxes (` + sandboxColumns + `, milli_cpus, memory)
	SELECT ` + newSandboxValues + ` FROM workers WHERE epoch = $5 FOR KEY SHARE
	ON CONFLICT (id) DO UPDATE SET id = sandboxes.id WHERE sandboxes.epoch = $5 AND sandboxes.team = $2`

// AddToWorker is AddSandbox for a worker that has not been retired. It may be repeated.
func (s *Store) AddToWorker(ctx context.Context, b Sandbox) error {
	return s.changeOne(ctx, addToWorker, newSandboxArgs(b)...)
}

// Claim gives a worker a sandbox that none has. It returns ErrNotFound if another has it, or the worker has been retired.
func (s *Store) Claim(ctx context.Context, id string, w Worker) error {
	return s.changeOne(ctx, `UPDATE sandboxes SET node = $3, epoch = $2, revisions = NULL
		WHERE id = $1 AND epoch <= 0 AND state <> 'ended' AND EXISTS (SELECT FROM workers WHERE epoch = $2 FOR KEY SHARE)`, id, w.Epoch, w.Name)
}

// TakeOn returns a sandbox to the worker that has it, whose writes count from that revision on. Until then a claim lets
// none through: the worker may have had the sandbox before, and still be sending what was true then.
func (s *Store) TakeOn(ctx context.Context, id string, epoch, revision int64) (Sandbox, error) {
	return one(query(ctx, s, scanSandbox, `UPDATE sandboxes SET revisions = array_fill($3::bigint, '{4}')
		WHERE id = $1 AND epoch = $2 AND state <> 'ended' AND (revisions IS NULL OR $3 >= ALL (revisions)) RETURNING `+sandboxColumns, id, epoch, revision))
}

// Write names one that a worker makes to a sandbox's row. It gets ErrNotFound if the
// sandbox is not that worker's, or the worker has made a later one of the same kind.
type Write struct {
	Sandbox         string
	Epoch, Revision int64
}

// put changes a column. The slot is its place in revisions.
func (s *Store) put(ctx context.Context, w Write, slot, column string, value any, condition string) error {
	return s.changeOne(ctx, `UPDATE sandboxes SET `+column+` = $4, revisions[`+slot+`] = $3
		WHERE id = $1 AND epoch = $2 AND revisions[`+slot+`] <= $3 AND `+condition, w.Sandbox, w.Epoch, w.Revision, value)
}

// PutDeadline is SetDeadline for a worker. It is of one kind with PutState.
func (s *Store) PutDeadline(ctx context.Context, w Write, deadline time.Time) error {
	return s.put(ctx, w, "1", "end_at", deadline.UnixMilli(), `state = 'running'`)
}

// PutNetwork is SetNetwork for a worker.
func (s *Store) PutNetwork(ctx context.Context, w Write, network string) error {
	return s.put(ctx, w, "2", "network", network, `state <> 'ended'`)
}

// PutMarks is SetMarks for a worker.
func (s *Store) PutMarks(ctx context.Context, w Write, marks policy.Marks) error {
	return s.put(ctx, w, "3", "marks", jsonText(marks), `TRUE`)
}

// PutHolders is SetHolders for a worker.
func (s *Store) PutHolders(ctx context.Context, w Write, holders []string) error {
	return s.put(ctx, w, "4", "holders", jsonText(holders), `TRUE`)
}

// PutState is SetState for a worker, unless it has written a later revision. With release, the worker gives up the sandbox.
func (s *Store) PutState(ctx context.Context, b Sandbox, revision int64, release bool) error {
	return s.changeOne(ctx, `UPDATE sandboxes SET `+stateChanges+`, moving = $13, revisions[1] = $14, epoch = CASE WHEN $15 THEN -epoch ELSE epoch END
		WHERE id = $8 AND epoch = $9 AND state <> $10 AND revisions[1] <= $14`, append(stateArgs(b), b.Moving, revision, release)...)
}

// Networks returns a worker's running and paused sandboxes of a team, each with only its ID, its network and its profile's name.
// Of those that asked for no network, it returns one for each profile.
func (s *Store) Networks(ctx context.Context, epoch int64, team string) ([]Sandbox, error) {
	return query(ctx, s, func(rows *sql.Rows) (b Sandbox, _ error) {
		var profile []byte
		if err := rows.Scan(&b.ID, &b.Network, &profile); err != nil {
			return b, err
		}
		var named struct{ Name string }
		err := json.Unmarshal(profile, &named)
		b.Profile.Name = named.Name
		return b, err
	}, `SELECT min(id), network, profile FROM sandboxes WHERE epoch = $1 AND team = $2 AND state <> 'ended' GROUP BY network, profile`, epoch, team)
}

// LockOwned keeps a sandbox with its worker until a transaction ends, or returns ErrNotFound.
func LockOwned(ctx context.Context, tx *sql.Tx, id string, epoch int64) error {
	_, err := one(queryOn(ctx, tx, scanText, `SELECT id FROM sandboxes WHERE id = $1 AND epoch = $2 AND state <> 'ended' FOR SHARE`, id, epoch))
	return err
}

// Stranded returns some that are moving, in an order that keeps one which cannot from holding up the rest.
func (s *Store) Stranded(ctx context.Context, most int) ([]string, error) {
	return query(ctx, s, scanText, `SELECT id FROM sandboxes WHERE moving AND state = 'running' ORDER BY random() LIMIT $1`, most)
}

// Overdue returns some that no timer may be watching: paused past their retention, or running long past their deadline.
func (s *Store) Overdue(ctx context.Context, most int) ([]string, error) {
	// Not as jsonb, which refuses some texts that a worker could write, and would then fail for every row.
	return query(ctx, s, scanText, `SELECT id FROM sandboxes WHERE state = 'running' AND end_at < $1::bigint - 60000
		OR state = 'paused' AND lifecycle LIKE '%"retention"%' AND paused_at + substring(lifecycle FROM '"retention":([0-9]+)')::bigint / 1000000 < $1
		ORDER BY random() LIMIT $2`, time.Now().UnixMilli(), most)
}

// WithdrawSnapshot removes one that a worker has added in the last minutes, and could not acknowledge.
func (s *Store) WithdrawSnapshot(ctx context.Context, id, node string) error {
	return s.changeOne(ctx, `DELETE FROM snapshots WHERE id = $1 AND node = $2 AND created_at > $3`, id, node, time.Now().Add(-5*time.Minute).UnixMilli())
}

// Unended returns those of some IDs whose sandboxes are running or paused.
func (s *Store) Unended(ctx context.Context, ids []string) ([]string, error) {
	return query(ctx, s, scanText, `SELECT id FROM sandboxes WHERE id = ANY ($1) AND state <> 'ended'`, ids)
}

// TeamsOfSnapshots returns the team of each of some IDs that a snapshot has.
func (s *Store) TeamsOfSnapshots(ctx context.Context, ids []string) (map[string]string, error) {
	teams := map[string]string{}
	_, err := query(ctx, s, func(rows *sql.Rows) (id string, _ error) {
		var team string
		err := rows.Scan(&id, &team)
		teams[id] = team
		return id, err
	}, `SELECT id, team FROM snapshots WHERE id = ANY ($1)`, ids)
	return teams, err
}

// UnreserveFor ends a reservation that a node has made.
func (s *Store) UnreserveFor(ctx context.Context, id, node string) error {
	_, err := s.db.ExecContext(ctx, `DELETE FROM reservations WHERE sandbox = $1 AND node = $2`, id, node)
	return err
}

// CheckNoSnapshot returns ErrNotFound if a snapshot has the ID.
func CheckNoSnapshot(ctx context.Context, tx *sql.Tx, id string) error {
	var exists bool
	err := tx.QueryRowContext(ctx, `SELECT EXISTS (SELECT FROM snapshots WHERE id = $1)`, id).Scan(&exists)
	if exists {
		return ErrNotFound
	}
	return err
}
