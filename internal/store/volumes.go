package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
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

// ErrManyVolumes is for a team that has as many as any may.
var ErrManyVolumes = errors.New("the team has too many volumes")

// AddVolume returns ErrNotFound if the team has one of that name, and ErrManyVolumes if it has the most.
func (s *Store) AddVolume(ctx context.Context, v Volume, most int) error {
	return s.durably(ctx, s.withinQuotas(ctx, v.Team, []Resource{Volumes, VolumeBytes}, func(tx *sql.Tx) error {
		if count, err := measure(ctx, tx, v.Team, Volumes); err != nil || count >= float64(most) {
			return cmp.Or(err, ErrManyVolumes)
		}
		return oneRow(tx.ExecContext(ctx, `INSERT INTO volumes (`+volumeColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
			ON CONFLICT (team, name) DO NOTHING`,
			v.ID, v.Team, v.Principal, v.Name, int64(v.Quota.Size), v.Quota.Files, v.ReadOnly, v.CreatedAt.UnixMilli(), v.Private))
	}))
}

// SetVolumeLimits stores a volume's quota, and whether it is read-only and private. It returns ErrNotFound unless those are as they were.
func (s *Store) SetVolumeLimits(ctx context.Context, was, v Volume) error {
	return s.durably(ctx, s.changeWithinQuotas(ctx, v.Team, []Resource{VolumeBytes},
		`UPDATE volumes SET max_bytes = $2, max_files = $3, read_only = $4, private = $5
		WHERE id = $1 AND max_bytes = $6 AND max_files = $7 AND read_only = $8 AND private = $9`,
		v.ID, int64(v.Quota.Size), v.Quota.Files, v.ReadOnly, v.Private, int64(was.Quota.Size), was.Quota.Files, was.ReadOnly, was.Private))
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
