package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Snapshot is the record of one that a caller asked for.
type Snapshot struct {
	ID        string
	Team      string
	Principal string
	Node      string
	Name      string

	// These are of the sandbox that it was taken of.
	Sandbox  string
	Template string
	Profile  policy.Profile
	Mounts   []Mount
	Marks    policy.Marks

	CreatedAt time.Time
}

const snapshotColumns = `id, team, principal, node, name, sandbox, template, profile, mounts, created_at, marks`

func scanSnapshot(rows *sql.Rows) (s Snapshot, err error) {
	var profile, mounts, marks []byte
	var created int64
	if err := rows.Scan(&s.ID, &s.Team, &s.Principal, &s.Node, &s.Name, &s.Sandbox, &s.Template, &profile, &mounts, &created, &marks); err != nil {
		return s, err
	}
	s.CreatedAt = time.UnixMilli(created)
	return s, errors.Join(json.Unmarshal(profile, &s.Profile), json.Unmarshal(mounts, &s.Mounts), json.Unmarshal(marks, &s.Marks))
}

// AddSnapshot records a new one.
func (s *Store) AddSnapshot(ctx context.Context, b Snapshot) error {
	return s.durably(ctx, s.changeWithinQuotas(ctx, b.Team, []Resource{Snapshots},
		`INSERT INTO snapshots (`+snapshotColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)`,
		b.ID, b.Team, b.Principal, b.Node, b.Name, b.Sandbox, b.Template, jsonText(b.Profile), jsonText(b.Mounts), b.CreatedAt.UnixMilli(), jsonText(b.Marks)))
}

// SnapshotsCalled returns a team's that have that ID or name, newest first.
func (s *Store) SnapshotsCalled(ctx context.Context, team, idOrName string) ([]Snapshot, error) {
	return query(ctx, s, scanSnapshot, `SELECT `+snapshotColumns+` FROM snapshots
		WHERE team = $1 AND (id = $2 OR name = $2) AND $2 <> '' ORDER BY created_at DESC, id DESC`, team, idOrName)
}

// Snapshots returns a team's, newest first.
func (s *Store) Snapshots(ctx context.Context, team string) ([]Snapshot, error) {
	return query(ctx, s, scanSnapshot, `SELECT `+snapshotColumns+` FROM snapshots WHERE team = $1 ORDER BY created_at DESC, id DESC`, team)
}

// SnapshotsOfNode returns those that a node holds.
func (s *Store) SnapshotsOfNode(ctx context.Context, node string) ([]Snapshot, error) {
	return query(ctx, s, scanSnapshot, `SELECT `+snapshotColumns+` FROM snapshots WHERE node = $1`, node)
}

// DeleteSnapshot removes the record of one.
func (s *Store) DeleteSnapshot(ctx context.Context, id string) error {
	err := s.changeOne(ctx, `DELETE FROM snapshots WHERE id = $1`, id)
	_ = s.durably(ctx, err) // a full disk must not keep what would free it
	return err
}
