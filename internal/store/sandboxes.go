package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

// State is a sandbox's, as stored.
type State string

// The states.
const (
	Running State = "running"
	Ended   State = "ended"
)

// Sandbox is the record of one.
type Sandbox struct {
	ID        string
	Team      string
	Principal string
	// Node and Epoch name the run of the node that owns it.
	Node  string
	Epoch int64

	Template string
	Profile  policy.Profile
	Metadata map[string]string
	// Network is what was asked of it, sealed.
	Network string

	State     State
	StartedAt time.Time
	// EndAt is the deadline, and once it has ended the time that it did.
	EndAt time.Time
	Cause string
}

const sandboxColumns = `id, team, principal, node, epoch, template, profile, metadata, state, started_at, end_at, cause, network`

func scanSandbox(rows *sql.Rows) (b Sandbox, err error) {
	var profile, metadata []byte
	var started, end int64
	err = rows.Scan(&b.ID, &b.Team, &b.Principal, &b.Node, &b.Epoch, &b.Template, &profile, &metadata,
		&b.State, &started, &end, &b.Cause, &b.Network)
	if err != nil {
		return b, err
	}
	b.StartedAt, b.EndAt = time.UnixMilli(started), time.UnixMilli(end)
	return b, errors.Join(json.Unmarshal(profile, &b.Profile), json.Unmarshal(metadata, &b.Metadata))
}

// AddSandbox records a new sandbox.
func (s *Store) AddSandbox(ctx context.Context, b Sandbox) error {
	profile, err := json.Marshal(b.Profile)
	if err != nil {
		return err
	}
	metadata, err := json.Marshal(b.Metadata)
	if err != nil {
		return err
	}
	return s.changeOne(ctx, `INSERT INTO sandboxes (`+sandboxColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)`,
		b.ID, b.Team, b.Principal, b.Node, b.Epoch, b.Template, string(profile), string(metadata),
		b.State, b.StartedAt.UnixMilli(), b.EndAt.UnixMilli(), b.Cause, b.Network)
}

// Sandbox returns a record, whatever its team or state.
func (s *Store) Sandbox(ctx context.Context, id string) (Sandbox, error) {
	return one(query(ctx, s, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes WHERE id = $1`, id))
}

// RunningSandboxes returns a team's, oldest first.
func (s *Store) RunningSandboxes(ctx context.Context, team string) ([]Sandbox, error) {
	return query(ctx, s, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes
		WHERE state = $1 AND team = $2 ORDER BY started_at, id`, Running, team)
}

// ClaimSandboxes passes a node's running sandboxes to its new epoch, and returns them.
func (s *Store) ClaimSandboxes(ctx context.Context, node string, epoch int64) ([]Sandbox, error) {
	return query(ctx, s, scanSandbox, `UPDATE sandboxes SET epoch = $1
		WHERE state = $2 AND node = $3 AND epoch < $1 RETURNING `+sandboxColumns, epoch, Running, node)
}

// SetDeadline moves the deadline of a sandbox that runs under that epoch.
func (s *Store) SetDeadline(ctx context.Context, id string, epoch int64, deadline time.Time) error {
	return s.changeOne(ctx, `UPDATE sandboxes SET end_at = $1 WHERE id = $2 AND epoch = $3 AND state = $4`,
		deadline.UnixMilli(), id, epoch, Running)
}

// SetNetwork replaces what was asked of the network, for a sandbox that runs under that epoch.
func (s *Store) SetNetwork(ctx context.Context, id string, epoch int64, network string) error {
	return s.changeOne(ctx, `UPDATE sandboxes SET network = $1 WHERE id = $2 AND epoch = $3 AND state = $4`, network, id, epoch, Running)
}

// EndSandbox records the end of a sandbox that runs under that epoch.
func (s *Store) EndSandbox(ctx context.Context, id string, epoch int64, at time.Time, cause string) error {
	return s.changeOne(ctx, `UPDATE sandboxes SET state = $1, end_at = $2, cause = $3 WHERE id = $4 AND epoch = $5 AND state = $6`,
		Ended, at.UnixMilli(), cause, id, epoch, Running)
}

// ForgetSandboxes removes the records of those that ended before a time.
func (s *Store) ForgetSandboxes(ctx context.Context, before time.Time) error {
	_, err := s.db.ExecContext(ctx, `DELETE FROM sandboxes WHERE state = $1 AND end_at < $2`, Ended, before.UnixMilli())
	return err
}
