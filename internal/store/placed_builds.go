package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"
)

// ErrNoRoom is returned for a build's layers or log that would pass their limit.
var ErrNoRoom = errors.New("the limit would be passed")

// leastLogLine is what a line counts for, so that a limit on bytes is one on rows too.
const leastLogLine = 32

// Placement is what a cluster knows of a build beside the rest. This file is for PostgreSQL alone.
type Placement struct {
	Epoch int64
	// Things are what its worker is granted for as long as it runs.
	Things             []string
	ByAdmin, Cancelled bool
}

// PlaceBuild says which worker may start a build. It returns ErrNotFound unless the build is waiting.
func (s *Store) PlaceBuild(ctx context.Context, id string, p Placement) error {
	things, err := json.Marshal(p.Things)
	if err != nil {
		return err
	}
	return s.changeOne(ctx, `UPDATE template_builds SET epoch = $2, things = $3, by_admin = $4 WHERE id = $1 AND status = $5`,
		id, p.Epoch, string(things), p.ByAdmin, BuildWaiting)
}

// PlacedBuild returns ErrNotFound for one that is not that worker's.
func (s *Store) PlacedBuild(ctx context.Context, id string, epoch int64) (_ Build, p Placement, _ error) {
	var template, things string
	err := s.db.QueryRowContext(ctx, `SELECT template, epoch, things, by_admin, cancelled FROM template_builds WHERE id = $1 AND epoch = $2`, id, epoch).
		Scan(&template, &p.Epoch, &things, &p.ByAdmin, &p.Cancelled)
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrNotFound
	}
	if err != nil {
		return Build{}, p, err
	}
	b, err := s.Build(ctx, template, id)
	return b, p, errors.Join(err, json.Unmarshal([]byte(things), &p.Things))
}

// StartPlacedBuild is StartBuild for a worker, which may repeat it.
func (s *Store) StartPlacedBuild(ctx context.Context, b Build, epoch int64) error {
	return s.changeWithinQuotas(ctx, b.Team, []Resource{Builds},
		`UPDATE template_builds SET status = $3, updated_at = $4 WHERE id = $1 AND epoch = $2 AND status IN ($3, $5)`,
		b.ID, epoch, BuildRunning, time.Now().UnixMilli(), BuildWaiting)
}

// CancelBuild asks its worker to stop one, and returns ErrNotFound unless it is running.
func (s *Store) CancelBuild(ctx context.Context, id string) error {
	return s.changeOne(ctx, `UPDATE template_builds SET cancelled = TRUE WHERE id = $1 AND status = $2`, id, BuildRunning)
}

// FailOrphanedBuilds fails those whose worker has gone, and returns them.
func (s *Store) FailOrphanedBuilds(ctx context.Context, step, reason string) ([]Build, error) {
	return query(ctx, s, scanBuild, `UPDATE template_builds AS b SET status = $1, failed_step = $2, reason = $3, updated_at = $4
		WHERE status = 'building' AND NOT EXISTS (SELECT FROM workers WHERE epoch = b.epoch) RETURNING `+buildColumns,
		BuildFailed, step, reason, time.Now().UnixMilli())
}

// LockBuilding returns ErrNotFound unless a worker is running a build.
func LockBuilding(ctx context.Context, tx *sql.Tx, id string, epoch int64) error {
	_, err := one(queryOn(ctx, tx, scanText, `SELECT id FROM template_builds WHERE id = $1 AND epoch = $2 AND status = $3 FOR SHARE`, id, epoch, BuildRunning))
	return err
}

// TemplatesOfBuilds returns, by build, the templates of those that are running or can be used.
func (s *Store) TemplatesOfBuilds(ctx context.Context, ids []string) (map[string]string, error) {
	templates := map[string]string{}
	_, err := query(ctx, s, func(rows *sql.Rows) (id string, err error) {
		var template string
		err = rows.Scan(&id, &template)
		templates[id] = template
		return id, err
	}, `SELECT id, template FROM template_builds WHERE id = ANY ($1) AND (result <> '' OR status = $2)`, ids, BuildRunning)
	return templates, err
}

// CountLayers notes the sizes of a build's layers, unless they would take those of all templates past a limit.
func (s *Store) CountLayers(ctx context.Context, id string, sizes map[string]int64, limit int64) error {
	encoded, err := json.Marshal(sizes)
	if err != nil {
		return err
	}
	const total = `SELECT coalesce(sum(size), 0)::bigint FROM (SELECT max(value::bigint) AS size FROM template_builds, jsonb_each_text(layers)
		WHERE result <> '' OR status = 'building' GROUP BY key) AS layers`
	return s.inTurn(ctx, "layers", func(tx *sql.Tx) error {
		var before, after int64
		err := tx.QueryRowContext(ctx, total).Scan(&before)
		if err == nil {
			err = oneRow(tx.ExecContext(ctx, `UPDATE template_builds SET layers = $2::text::jsonb WHERE id = $1`, id, string(encoded)))
		}
		if err == nil {
			err = tx.QueryRowContext(ctx, total).Scan(&after)
		}
		if err == nil && after > max(before, limit) {
			return ErrNoRoom
		}
		return err
	})
}

// AppendBuildLog adds those lines that the log lacks. The first has the given number.
func (s *Store) AppendBuildLog(ctx context.Context, id string, first int, lines [][]byte, limit int64) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		var count int
		var size int64
		err := tx.QueryRowContext(ctx, `SELECT log_lines, log_size FROM template_builds WHERE id = $1 FOR NO KEY UPDATE`, id).Scan(&count, &size)
		if errors.Is(err, sql.ErrNoRows) {
			return ErrNotFound
		}
		if err != nil {
			return err
		}
		fresh := lines[min(max(count-max(first, 0), 0), len(lines)):]
		for _, line := range fresh {
			size += int64(max(len(line), leastLogLine))
		}
		if size > limit {
			return ErrNoRoom
		}
		_, err = tx.ExecContext(ctx, `WITH counted AS (UPDATE template_builds SET log_lines = $2::bigint + cardinality($3::bytea[]), log_size = $4 WHERE id = $1)
			INSERT INTO build_logs SELECT $1, $2::bigint + place - 1, line FROM unnest($3::bytea[]) WITH ORDINALITY AS lines (line, place)`,
			id, count, append([][]byte{}, fresh...), size)
		return err
	})
}

// BuildLog returns some lines, from one of a number.
func (s *Store) BuildLog(ctx context.Context, id string, first, most int) ([][]byte, error) {
	return query(ctx, s, scanBytes, `SELECT line FROM build_logs WHERE build = $1 AND number >= $2 ORDER BY number LIMIT $3`, id, first, most)
}

// AllBuilds returns those of every team.
func (s *Store) AllBuilds(ctx context.Context) ([]Build, error) {
	return query(ctx, s, scanBuild, `SELECT `+buildColumns+` FROM template_builds`)
}
