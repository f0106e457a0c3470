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
	Paused  State = "paused"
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

	Mounts    []Mount
	Lifecycle Lifecycle
	Request   Request
	Marks     policy.Marks

	Provenance Provenance
	// Holders are the credentials, beside its creator's, that have been given its tokens.
	Holders []string
	// TokenKey, if set, is the sealed key of its tokens, so that a worker needs none that opens other sandboxes.
	TokenKey string
	// Moving is set while it counts as running, and is in storage on its way to another worker.
	Moving bool

	State     State
	StartedAt time.Time
	// EndAt is the deadline, and once it is paused or has ended the time that it stopped.
	EndAt time.Time
	Cause string
	// PausedAt is when it was last paused, and PausedFor how long in all up to its last resume.
	PausedAt  time.Time
	PausedFor time.Duration
	// Notice tells its owner that it has less of its state than they would expect.
	Notice string
}

// Mount is a volume as a sandbox's creator asked for it, with the ID that the name had.
type Mount struct {
	Name     string `json:"name"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly,omitempty"`
	Volume   string `json:"volume"`
}

// Lifecycle says what becomes of a sandbox that is left alone.
type Lifecycle struct {
	// PauseAtDeadline takes the place of ending it. FilesOnly drops its memory then.
	PauseAtDeadline bool `json:"pauseAtDeadline,omitempty"`
	FilesOnly       bool `json:"filesOnly,omitempty"`
	// WakeFor, unless it is zero, has traffic resume it for that long.
	WakeFor time.Duration `json:"wakeFor,omitempty"`
	// Retention, unless it is zero, is how long it may stay paused.
	Retention time.Duration `json:"retention,omitempty"`
	// HeldBy is the kind of alert that keeps it paused, if one does.
	HeldBy string `json:"heldBy,omitempty"`
}

// Provenance is what its audit events are tied to: the key that created it, and its image's digest.
type Provenance struct {
	KeyID string `json:"keyID,omitempty"`
	Image string `json:"image,omitempty"`
	// Credential is what its creator showed.
	Credential string `json:"credential,omitempty"`
}

// lifecycleColumn holds both, since every migration slows the start of a one-shot run.
func (b *Sandbox) lifecycleColumn() any {
	return &struct {
		*Lifecycle
		*Provenance
	}{&b.Lifecycle, &b.Provenance}
}

// Request identifies the call that made a sandbox, if its caller may repeat it.
type Request struct{ Key, Hash string }

// LastMoment returns when a running sandbox's lifetime is over.
func (b Sandbox) LastMoment() time.Time {
	return b.StartedAt.Add(b.PausedFor + b.Profile.Limits.Lifetime)
}

// ExpiresAt returns when a paused sandbox is removed, if it ever is.
func (b Sandbox) ExpiresAt() (time.Time, bool) {
	return b.PausedAt.Add(b.Lifecycle.Retention), b.State == Paused && b.Lifecycle.Retention > 0
}

const sandboxColumns = `id, team, principal, node, epoch, template, profile, metadata, state, started_at, end_at, cause, network,
	lifecycle, mounts, paused_at, paused_for, notice, request_key, request_hash, marks, holders, token_key, moving`

func scanSandbox(rows *sql.Rows) (b Sandbox, err error) {
	var profile, metadata, lifecycle, mounts, marks, holders []byte
	var started, end, pausedAt, pausedFor int64
	err = rows.Scan(&b.ID, &b.Team, &b.Principal, &b.Node, &b.Epoch, &b.Template, &profile, &metadata,
		&b.State, &started, &end, &b.Cause, &b.Network, &lifecycle, &mounts, &pausedAt, &pausedFor, &b.Notice, &b.Request.Key, &b.Request.Hash, &marks, &holders,
		&b.TokenKey, &b.Moving)
	if err != nil {
		return b, err
	}
	b.StartedAt, b.EndAt, b.PausedFor = time.UnixMilli(started), time.UnixMilli(end), time.Duration(pausedFor)*time.Millisecond
	b.PausedAt = timeOrZero(pausedAt)
	return b, errors.Join(json.Unmarshal(profile, &b.Profile), json.Unmarshal(metadata, &b.Metadata),
		json.Unmarshal(lifecycle, b.lifecycleColumn()), json.Unmarshal(mounts, &b.Mounts), json.Unmarshal(marks, &b.Marks), json.Unmarshal(holders, &b.Holders))
}

const newSandboxValues = `$1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, 0, 0, $16, $17, $18, $19, 'null', $20, FALSE, $21, $22`

func newSandboxArgs(b Sandbox) []any {
	return []any{
		b.ID, b.Team, b.Principal, b.Node, b.Epoch, b.Template, jsonText(b.Profile), jsonText(b.Metadata),
		b.State, b.StartedAt.UnixMilli(), b.EndAt.UnixMilli(), b.Cause, b.Network,
		jsonText(b.lifecycleColumn()), jsonText(b.Mounts), b.Notice, b.Request.Key, b.Request.Hash, jsonText(b.Marks), b.TokenKey,
		milliCPUs(b.Profile.Limits), int64(b.Profile.Limits.Memory),
	}
}

// AddSandbox records a new sandbox.
func (s *Store) AddSandbox(ctx context.Context, b Sandbox) error {
	return oneRow(s.often().ExecContext(ctx, `INSERT INTO sandboxes (`+sandboxColumns+`, milli_cpus, memory) VALUES (`+newSandboxValues+`)`, newSandboxArgs(b)...))
}

// Sandbox returns a record, whatever its team or state.
func (s *Store) Sandbox(ctx context.Context, id string) (Sandbox, error) {
	return one(query(ctx, s, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes WHERE id = $1`, id))
}

// SandboxesOfRequest returns those that a principal's call with that key made.
func (s *Store) SandboxesOfRequest(ctx context.Context, team, principal, key string) ([]Sandbox, error) {
	return query(ctx, s, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes
		WHERE team = $1 AND principal = $2 AND request_key = $3 AND request_key <> '' ORDER BY started_at, id`, team, principal, key)
}

// LiveSandboxes returns a team's that are running or paused, oldest first.
func (s *Store) LiveSandboxes(ctx context.Context, team string) ([]Sandbox, error) {
	return query(ctx, s, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes
		WHERE state IN ($1, $2) AND team = $3 ORDER BY started_at, id`, Running, Paused, team)
}

// EndedSandboxes returns a team's that started last, newest first.
func (s *Store) EndedSandboxes(ctx context.Context, team string, most int) ([]Sandbox, error) {
	return query(ctx, s, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes
		WHERE state = $1 AND team = $2 ORDER BY started_at DESC, id DESC LIMIT $3`, Ended, team, most)
}

// ClaimSandboxes passes a node's running and paused sandboxes to its new epoch, and returns them.
func (s *Store) ClaimSandboxes(ctx context.Context, node string, epoch int64) ([]Sandbox, error) {
	return query(ctx, s, scanSandbox, `UPDATE sandboxes SET epoch = $1
		WHERE state IN ($2, $3) AND node = $4 AND epoch < $1 RETURNING `+sandboxColumns, epoch, Running, Paused, node)
}

// SetDeadline moves the deadline of a sandbox that runs under that epoch.
func (s *Store) SetDeadline(ctx context.Context, id string, epoch int64, deadline time.Time) error {
	return s.changeOne(ctx, `UPDATE sandboxes SET end_at = $1 WHERE id = $2 AND epoch = $3 AND state = $4`,
		deadline.UnixMilli(), id, epoch, Running)
}

const stateChanges = `state = $1, end_at = $2, paused_at = $3, paused_for = $4, notice = $5, lifecycle = $6, profile = $7, milli_cpus = $11, memory = $12`

func stateArgs(b Sandbox) []any {
	return []any{
		b.State, b.EndAt.UnixMilli(), millisOrZero(b.PausedAt), b.PausedFor.Milliseconds(), b.Notice, jsonText(b.lifecycleColumn()), jsonText(b.Profile),
		b.ID, b.Epoch, Ended, milliCPUs(b.Profile.Limits), int64(b.Profile.Limits.Memory),
	}
}

// SetState records all that a pause or a resume changes, for a sandbox of that epoch which has not ended.
func (s *Store) SetState(ctx context.Context, b Sandbox) error {
	return s.changeOne(ctx, `UPDATE sandboxes SET `+stateChanges+` WHERE id = $8 AND epoch = $9 AND state <> $10`, stateArgs(b)...)
}

// SetNetwork replaces what was asked of the network, for a sandbox of that epoch which has not ended.
func (s *Store) SetNetwork(ctx context.Context, id string, epoch int64, network string) error {
	return s.changeOne(ctx, `UPDATE sandboxes SET network = $1 WHERE id = $2 AND epoch = $3 AND state <> $4`, network, id, epoch, Ended)
}

// SetMarks replaces the marks of a sandbox of that epoch.
func (s *Store) SetMarks(ctx context.Context, id string, epoch int64, marks policy.Marks) error {
	return s.changeOne(ctx, `UPDATE sandboxes SET marks = $1 WHERE id = $2 AND epoch = $3`, jsonText(marks), id, epoch)
}

// SetHolders replaces those of a sandbox of that epoch.
func (s *Store) SetHolders(ctx context.Context, id string, epoch int64, holders []string) error {
	return s.changeOne(ctx, `UPDATE sandboxes SET holders = $1 WHERE id = $2 AND epoch = $3`, jsonText(holders), id, epoch)
}

// EndSandbox records the end of a sandbox of that epoch.
func (s *Store) EndSandbox(ctx context.Context, id string, epoch int64, at time.Time, cause string) error {
	return s.changeOne(ctx, `UPDATE sandboxes SET state = $1, end_at = $2, cause = $3 WHERE id = $4 AND epoch = $5 AND state <> $1`,
		Ended, at.UnixMilli(), cause, id, epoch)
}

// ForgetSandboxes removes the records of those that ended before a time.
func (s *Store) ForgetSandboxes(ctx context.Context, before time.Time) error {
	_, err := s.db.ExecContext(ctx, `DELETE FROM sandboxes WHERE state = $1 AND end_at < $2`, Ended, before.UnixMilli())
	return err
}
