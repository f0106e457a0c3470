package store

import (
	"context"
	"database/sql"
	"time"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Volume is the record of one. Its files are in the data directory.
type Volume struct {
	ID        string
	Team      string
	Principal string
	Name      string
	Quota     policy.Quota
	ReadOnly  bool
	Private   bool
	CreatedAt time.Time
}

const volumeColumns = `id, team, principal, name, max_bytes, max_files, read_only, created_at, private`

func scanVolume(rows *sql.Rows) (v Volume, err error) {
	var created int64
	err = rows.Scan(&v.ID, &v.Team, &v.Principal, &v.Name, &v.Quota.Size, &v.Quota.Files, &v.ReadOnly, &created, &v.Private)
	v.CreatedAt = time.UnixMilli(created)
	return v, err
}

// AddVolume returns ErrNotFound if the team has one of that name.
func (s *Store) AddVolume(ctx context.Context, v Volume) error {
	return s.durably(ctx, s.changeWithinQuotas(ctx, v.Team, []Resource{Volumes, VolumeBytes},
		`INSERT INTO volumes (`+volumeColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
		ON CONFLICT (team, name) DO NOTHING`,
		v.ID, v.Team, v.Principal, v.Name, int64(v.Quota.Size), v.Quota.Files, v.ReadOnly, v.CreatedAt.UnixMilli(), v.Private))
}

// SetVolumeLimits stores a volume's quota, and whether it is read-only and private.
func (s *Store) SetVolumeLimits(ctx context.Context, v Volume) error {
	return s.durably(ctx, s.changeWithinQuotas(ctx, v.Team, []Resource{VolumeBytes},
		`UPDATE volumes SET max_bytes = $2, max_files = $3, read_only = $4, private = $5 WHERE id = $1`,
		v.ID, int64(v.Quota.Size), v.Quota.Files, v.ReadOnly, v.Private))
}

// Volume returns a team's volume by its ID or its name.
func (s *Store) Volume(ctx context.Context, team, idOrName string) (Volume, error) {
	return one(query(ctx, s, scanVolume, `SELECT `+volumeColumns+` FROM volumes WHERE team = $1 AND (name = $2 OR id = $2)`, team, idOrName))
}

// VolumeByID returns any team's volume.
func (s *Store) VolumeByID(ctx context.Context, id string) (Volume, error) {
	return one(query(ctx, s, scanVolume, `SELECT `+volumeColumns+` FROM volumes WHERE id = $1`, id))
}

// Volumes returns a team's volumes by name.
func (s *Store) Volumes(ctx context.Context, team string) ([]Volume, error) {
	return query(ctx, s, scanVolume, `SELECT `+volumeColumns+` FROM volumes WHERE team = $1 ORDER BY name`, team)
}

// DeleteVolume removes a volume's record.
func (s *Store) DeleteVolume(ctx context.Context, id string) error {
	return s.durably(ctx, s.changeOne(ctx, `DELETE FROM volumes WHERE id = $1`, id))
}
