package store

import (
	"context"
	"database/sql"
	"errors"
	"slices"
)

// This file is for PostgreSQL alone. A team's row orders the deletion of a volume against the sandboxes that come to mount it.

var (
	// ErrMounted is for a volume that a sandbox or a snapshot has.
	ErrMounted = errors.New("the volume is mounted")
	// ErrVolumeDeleted is for a sandbox that has lost one while it started.
	ErrVolumeDeleted = errors.New("the volume has been deleted")
)

// ShareVolumes notes that a worker has the folder, and returns the IDs of a few volumes that must be in it.
func (s *Store) ShareVolumes(ctx context.Context, epoch int64) ([]string, error) {
	if err := s.changeOne(ctx, `UPDATE workers SET shares_volumes = TRUE WHERE epoch = $1`, epoch); err != nil {
		return nil, err
	}
	return query(ctx, s, scanText, `SELECT id FROM volumes ORDER BY created_at DESC, id LIMIT 16`)
}

// VolumeSharers returns the workers that have called ShareVolumes.
func (s *Store) VolumeSharers(ctx context.Context) ([]Worker, error) {
	return query(ctx, s, scanWorker, `SELECT `+workerColumns+` FROM workers WHERE shares_volumes ORDER BY epoch`)
}

// AddMounting is AddToWorker for a sandbox that has volumes.
func (s *Store) AddMounting(ctx context.Context, b Sandbox) error {
	var ids []string
	for _, mount := range b.Mounts {
		ids = append(ids, mount.Volume)
	}
	slices.Sort(ids)
	ids = slices.Compact(ids)
	return s.transact(ctx, func(tx *sql.Tx) error {
		if _, err := lockTeam(ctx, tx, b.Team); err != nil {
			return err
		}
		found, err := queryOn(ctx, tx, scanText, `SELECT id FROM volumes WHERE team = $1 AND id = ANY ($2)`, b.Team, ids)
		if err != nil {
			return err
		}
		if len(found) < len(ids) {
			return ErrVolumeDeleted
		}
		return oneRow(tx.ExecContext(ctx, addToWorker, newSandboxArgs(b)...))
	})
}

// RetireVolume deletes the record of one that nothing mounts, and lists it among the deleted.
func (s *Store) RetireVolume(ctx context.Context, v Volume) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		if _, err := lockTeam(ctx, tx, v.Team); err != nil {
			return err
		}
		// No name or path can hold this text, since JSON would escape its quotes.
		users, err := queryOn(ctx, tx, scanText, `SELECT id FROM sandboxes WHERE team = $1 AND state IN ('running', 'paused') AND strpos(mounts, $2) > 0
			UNION ALL SELECT id FROM snapshots WHERE team = $1 AND strpos(mounts, $2) > 0 LIMIT 1`, v.Team, `"volume":"`+v.ID+`"`)
		if err != nil {
			return err
		}
		if len(users) > 0 {
			return ErrMounted
		}
		return oneRow(tx.ExecContext(ctx, `WITH gone AS (DELETE FROM volumes WHERE id = $1 RETURNING id) INSERT INTO deleted_volumes SELECT id FROM gone`, v.ID))
	})
}

// DeletedVolumes returns some whose files have been waiting a while for their removal.
func (s *Store) DeletedVolumes(ctx context.Context) ([]string, error) {
	return query(ctx, s, scanText, `SELECT id FROM deleted_volumes WHERE since < now() - interval '1 minute' ORDER BY random() LIMIT 16`)
}

// ForgetDeletedVolume notes that its files have gone.
func (s *Store) ForgetDeletedVolume(ctx context.Context, id string) error {
	_, err := s.db.ExecContext(ctx, `DELETE FROM deleted_volumes WHERE id = $1`, id)
	return err
}
