package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"
)

// keptBuilds is how many builds of a template are remembered besides those that have a tag.
const keptBuilds = 20

// Template is a name that builds are made under.
type Template struct {
	ID, Team, Principal, Name string
	Public                    bool
	// Protected is set once an admin has built it.
	Protected bool
	CreatedAt time.Time
}

// BuildStatus is how far a build has come.
type BuildStatus string

// The statuses, as E2B has them.
const (
	BuildWaiting BuildStatus = "waiting"
	BuildRunning BuildStatus = "building"
	BuildReady   BuildStatus = "ready"
	BuildFailed  BuildStatus = "error"
)

// Build is one of a template.
type Build struct {
	ID, Template, Team, Principal string
	Status                        BuildStatus
	// Tags are those that it takes when it succeeds.
	Tags   []string
	CPUs   float64
	Memory int64

	Reason, FailedStep string
	// Result is JSON, and is dropped with the build's last tag.
	Result string
	Size   int64

	CreatedAt, UpdatedAt time.Time
}

// Tag names a build of a template.
type Tag struct {
	Name, Build string
	CreatedAt   time.Time
}

const (
	templateColumns = `id, team, principal, name, public, created_at, protected`
	buildColumns    = `id, template, team, principal, status, tags, cpus, memory, reason, failed_step, result, size, created_at, updated_at`
)

func scanTemplate(rows *sql.Rows) (t Template, err error) {
	var created int64
	err = rows.Scan(&t.ID, &t.Team, &t.Principal, &t.Name, &t.Public, &created, &t.Protected)
	t.CreatedAt = time.UnixMilli(created)
	return t, err
}

func scanBuild(rows *sql.Rows) (b Build, err error) {
	var tags []byte
	var created, updated int64
	err = rows.Scan(&b.ID, &b.Template, &b.Team, &b.Principal, &b.Status, &tags, &b.CPUs, &b.Memory,
		&b.Reason, &b.FailedStep, &b.Result, &b.Size, &created, &updated)
	if err != nil {
		return b, err
	}
	b.CreatedAt, b.UpdatedAt = time.UnixMilli(created), time.UnixMilli(updated)
	return b, json.Unmarshal(tags, &b.Tags)
}

// EnsureTemplate returns the team's template of that name, and adds this one if there is none. One that is protected stays so.
func (s *Store) EnsureTemplate(ctx context.Context, t Template) (stored Template, _ error) {
	err := s.withinQuotas(ctx, t.Team, []Resource{Templates}, func(tx *sql.Tx) (err error) {
		stored, err = one(queryOn(ctx, tx, scanTemplate, `INSERT INTO templates (`+templateColumns+`) VALUES ($1, $2, $3, $4, FALSE, $5, $6)
			ON CONFLICT (team, name) DO UPDATE SET protected = templates.protected OR $6 RETURNING `+templateColumns,
			t.ID, t.Team, t.Principal, t.Name, t.CreatedAt.UnixMilli(), t.Protected))
		return err
	})
	return stored, err
}

// Template returns a team's template by its ID or its name.
func (s *Store) Template(ctx context.Context, team, idOrName string) (Template, error) {
	return one(query(ctx, s, scanTemplate, `SELECT `+templateColumns+` FROM templates WHERE team = $1 AND (name = $2 OR id = $2)
		ORDER BY id = $2 DESC`, team, idOrName))
}

// Templates returns a team's templates by name.
func (s *Store) Templates(ctx context.Context, team string) ([]Template, error) {
	return query(ctx, s, scanTemplate, `SELECT `+templateColumns+` FROM templates WHERE team = $1 ORDER BY name`, team)
}

// PublishTemplate lets other teams use a template, or stops them.
func (s *Store) PublishTemplate(ctx context.Context, id string, public bool) error {
	return s.durably(ctx, s.changeOne(ctx, `UPDATE templates SET public = $2 WHERE id = $1`, id, public))
}

// CountTemplates returns how many a team has.
func (s *Store) CountTemplates(ctx context.Context, team string) (count int, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT count(*) FROM templates WHERE team = $1`, team).Scan(&count)
	return count, err
}

// AddBuild adds a build that waits for its steps.
func (s *Store) AddBuild(ctx context.Context, b Build) error {
	tags, err := json.Marshal(b.Tags)
	if err != nil {
		return err
	}
	return s.onTemplate(ctx, b.Template, func(tx *sql.Tx) error {
		return oneRow(tx.ExecContext(ctx, `INSERT INTO template_builds (`+buildColumns+`)
			SELECT $1, $2, $3, $4, $5, $6, $7, $8, '', '', '', 0, $9, $9 FROM templates WHERE id = $2`,
			b.ID, b.Template, b.Team, b.Principal, BuildWaiting, string(tags), b.CPUs, b.Memory, b.CreatedAt.UnixMilli()))
	})
}

// Build returns one of a template.
func (s *Store) Build(ctx context.Context, template, id string) (Build, error) {
	return one(query(ctx, s, scanBuild, `SELECT `+buildColumns+` FROM template_builds WHERE template = $1 AND id = $2`, template, id))
}

// TaggedBuild returns the build that has a tag, or that has it as its ID and can still be used.
func (s *Store) TaggedBuild(ctx context.Context, template, tag string) (Build, error) {
	return one(query(ctx, s, scanBuild, `SELECT `+buildColumns+` FROM template_builds WHERE template = $1 AND result != ''
		AND (id = $2 OR id IN (SELECT build FROM template_tags WHERE template = $1 AND tag = $2))`, template, tag))
}

// Builds returns those of a template, the newest first.
func (s *Store) Builds(ctx context.Context, template string) ([]Build, error) {
	return query(ctx, s, scanBuild, `SELECT `+buildColumns+` FROM template_builds WHERE template = $1 ORDER BY created_at DESC, id`, template)
}

// BuildResults returns that of every build which has one, in all teams.
func (s *Store) BuildResults(ctx context.Context) ([]string, error) {
	return query(ctx, s, scanText, `SELECT result FROM template_builds WHERE result != ''`)
}

// StartBuild returns ErrNotFound unless the build was waiting.
func (s *Store) StartBuild(ctx context.Context, b Build) error {
	return s.changeWithinQuotas(ctx, b.Team, []Resource{Builds}, `UPDATE template_builds SET status = $2, updated_at = $3 WHERE id = $1 AND status = $4`,
		b.ID, BuildRunning, time.Now().UnixMilli(), BuildWaiting)
}

// FailBuild returns ErrNotFound unless the build was running.
func (s *Store) FailBuild(ctx context.Context, id, step, reason string) error {
	return s.changeOne(ctx, `UPDATE template_builds SET status = $2, failed_step = $3, reason = $4, updated_at = $5 WHERE id = $1 AND status = $6`,
		id, BuildFailed, step, reason, time.Now().UnixMilli(), BuildRunning)
}

// FinishBuild records a running build's result and gives it its tags.
func (s *Store) FinishBuild(ctx context.Context, b Build) error {
	return s.changeTemplate(ctx, b.Template, func(tx *sql.Tx) error {
		err := oneRow(tx.ExecContext(ctx, `UPDATE template_builds SET status = $2, result = $3, size = $4, updated_at = $5 WHERE id = $1 AND status = $6`,
			b.ID, BuildReady, b.Result, b.Size, time.Now().UnixMilli(), BuildRunning))
		if err != nil {
			return err
		}
		return putTags(ctx, tx, b, b.Principal, b.Tags)
	})
}

func putTags(ctx context.Context, tx *sql.Tx, b Build, principal string, tags []string) error {
	for _, tag := range tags {
		err := oneRow(tx.ExecContext(ctx, `INSERT INTO template_tags (template, tag, build, team, principal, created_at)
			SELECT template, $2, id, team, $3, $4 FROM template_builds WHERE id = $1 AND result != ''
			ON CONFLICT (template, tag) DO UPDATE SET build = $1, principal = $3, created_at = $4`, b.ID, tag, principal, time.Now().UnixMilli()))
		if err != nil {
			return err
		}
	}
	return nil
}

// PutTags gives tags to a build that has a result, and takes them from any other.
func (s *Store) PutTags(ctx context.Context, b Build, principal string, tags []string) error {
	return s.changeTemplate(ctx, b.Template, func(tx *sql.Tx) error { return putTags(ctx, tx, b, principal, tags) })
}

// DeleteTags removes all of some tags, or none and returns ErrNotFound.
func (s *Store) DeleteTags(ctx context.Context, template string, tags []string) error {
	return s.changeTemplate(ctx, template, func(tx *sql.Tx) error {
		for _, tag := range tags {
			if err := oneRow(tx.ExecContext(ctx, `DELETE FROM template_tags WHERE template = $1 AND tag = $2`, template, tag)); err != nil {
				return err
			}
		}
		return nil
	})
}

// Tags returns those of a template by name.
func (s *Store) Tags(ctx context.Context, template string) ([]Tag, error) {
	return query(ctx, s, func(rows *sql.Rows) (t Tag, err error) {
		var created int64
		err = rows.Scan(&t.Name, &t.Build, &created)
		t.CreatedAt = time.UnixMilli(created)
		return t, err
	}, `SELECT tag, build, created_at FROM template_tags WHERE template = $1 ORDER BY tag`, template)
}

// DeleteTemplate removes a template with its builds and tags.
func (s *Store) DeleteTemplate(ctx context.Context, id string) error {
	return s.changeTemplate(ctx, id, func(tx *sql.Tx) error {
		for _, table := range []string{"template_tags", "template_builds"} {
			if _, err := tx.ExecContext(ctx, `DELETE FROM `+table+` WHERE template = $1`, id); err != nil {
				return err
			}
		}
		return oneRow(tx.ExecContext(ctx, `DELETE FROM templates WHERE id = $1`, id))
	})
}

// ForgetOldBuilds removes a template's older builds that have no tag and are not running, and returns their IDs.
func (s *Store) ForgetOldBuilds(ctx context.Context, template string) (ids []string, _ error) {
	err := s.onTemplate(ctx, template, func(tx *sql.Tx) (err error) {
		ids, err = queryOn(ctx, tx, scanText, `DELETE FROM template_builds WHERE template = $1 AND result = '' AND status != $2
			AND id NOT IN (SELECT id FROM template_builds WHERE template = $1 ORDER BY created_at DESC LIMIT $3) RETURNING id`,
			template, BuildRunning, keptBuilds)
		return err
	})
	if err != nil {
		return nil, err
	}
	return ids, nil
}

// onTemplate is transact, after any other change to that template's builds and tags. It locks by writing, as lockTeam does.
func (s *Store) onTemplate(ctx context.Context, id string, change func(*sql.Tx) error) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, `UPDATE templates SET public = public WHERE id = $1`, id); err != nil {
			return err
		}
		return change(tx)
	})
}

// changeTemplate makes a change as one, and drops the results of the builds that it leaves with no tag.
func (s *Store) changeTemplate(ctx context.Context, id string, change func(*sql.Tx) error) error {
	return s.durably(ctx, s.onTemplate(ctx, id, func(tx *sql.Tx) error {
		if err := change(tx); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, `UPDATE template_builds SET result = '' WHERE template = $1 AND result != ''
			AND id NOT IN (SELECT build FROM template_tags WHERE template = $1)`, id)
		return err
	}))
}
