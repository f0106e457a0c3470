package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Resource is something that a team may have a quota of.
type Resource string

// The resources. The last two are rates, which the store keeps and does not count.
const (
	RunningSandboxes Resource = "sandboxes"
	KeptSandboxes    Resource = "keptSandboxes"
	CPUs             Resource = "cpus"
	MemoryBytes      Resource = "memoryBytes"
	Snapshots        Resource = "snapshots"
	Volumes          Resource = "volumes"
	VolumeBytes      Resource = "volumeBytes"
	Templates        Resource = "templates"
	Builds           Resource = "builds"

	StartsPerMinute   Resource = "startsPerMinute"
	RequestsPerMinute Resource = "requestsPerMinute"
)

// Amounts are quotas, or what is used of them. A quota that is absent is no limit.
type Amounts map[Resource]float64

// StartResources are what a sandbox takes by starting.
var StartResources = []Resource{RunningSandboxes, KeptSandboxes, CPUs, MemoryBytes}

// measures count what is stored.
var measures = map[Resource]string{
	Snapshots:   `SELECT count(*) FROM snapshots WHERE team = $1`,
	Volumes:     `SELECT count(*) FROM volumes WHERE team = $1`,
	VolumeBytes: `SELECT coalesce(sum(CAST(max_bytes AS DOUBLE PRECISION)), 0) FROM volumes WHERE team = $1`,
	Templates:   `SELECT count(*) FROM templates WHERE team = $1`,
	Builds:      `SELECT count(*) FROM template_builds WHERE team = $1 AND status = 'building'`,
}

// QuotaError is a change that was not made, since it would take a team past a quota.
type QuotaError struct {
	Team                string
	Resource            Resource
	Quota, Used, Wanted float64
}

func (e *QuotaError) Error() string {
	return fmt.Sprintf("team %s uses %v of its %v %s, and wants %v more", e.Team, e.Used, e.Quota, e.Resource, e.Wanted)
}

// ErrTeamRemoved is returned for an addition to a team that has been removed.
var ErrTeamRemoved = errors.New("the team has been removed")

func measure(ctx context.Context, on querier, team string, resource Resource) (used float64, err error) {
	err = on.QueryRowContext(ctx, measures[resource], team).Scan(&used)
	return used, err
}

// measureSandboxes returns the StartResources in one pass. A reservation takes the
// place of its sandbox's row, so that the two can overlap without counting twice.
func (s *Store) measureSandboxes(ctx context.Context, on querier, team string) (Amounts, error) {
	statement := `SELECT coalesce(sum(runs), 0), count(*), coalesce(sum(runs * milli_cpus), 0), coalesce(sum(runs * memory), 0) FROM (
		SELECT 1 AS runs, milli_cpus, memory FROM reservations WHERE team = $1 UNION ALL
		SELECT CASE WHEN state = $2 THEN 1 ELSE 0 END, milli_cpus, memory FROM sandboxes
		WHERE state IN ($2, $3) AND team = $1 AND id NOT IN (SELECT sandbox FROM reservations WHERE team = $1)) AS counted`
	if s.postgres { // OFFSET keeps the planner from reading all of the team's rows for the join
		statement = `SELECT coalesce(sum(running), 0), coalesce(sum(kept), 0), coalesce(sum(milli_cpus), 0), coalesce(sum(memory), 0) FROM (
			SELECT running, kept, milli_cpus, memory FROM sandbox_counts WHERE team = $1 UNION ALL
			SELECT 1 - coalesce(runs, 0), (runs IS NULL)::int, r.milli_cpus - coalesce(runs * b.milli_cpus, 0), r.memory - coalesce(runs * b.memory, 0)
			FROM reservations AS r LEFT JOIN LATERAL (
				SELECT (state = $2)::int AS runs, team, state, milli_cpus, memory FROM sandboxes WHERE id = r.sandbox OFFSET 0
			) AS b ON b.team = r.team AND b.state IN ($2, $3) WHERE r.team = $1) AS counted`
	}
	var running, kept, milli, memory float64
	err := on.QueryRowContext(ctx, statement, team, Running, Paused).Scan(&running, &kept, &milli, &memory)
	return Amounts{RunningSandboxes: running, KeptSandboxes: kept, CPUs: milli / 1000, MemoryBytes: memory}, err
}

// Used returns what a team has of each resource that is counted.
func (s *Store) Used(ctx context.Context, team string) (Amounts, error) {
	used, err := s.measureSandboxes(ctx, s.db, team)
	for resource := range measures {
		if err == nil {
			used[resource], err = measure(ctx, s.db, team, resource)
		}
	}
	return used, err
}

// lockQuotas returns a team's, which then hold until the transaction ends.
func lockQuotas(ctx context.Context, tx *sql.Tx, team string) (Amounts, error) {
	t, err := lockTeam(ctx, tx, team)
	switch {
	case errors.Is(err, ErrNotFound):
		return nil, nil
	case err == nil && !t.RemovedAt.IsZero():
		return nil, ErrTeamRemoved
	}
	return t.Quotas, err
}

// Check returns a *QuotaError if a change adds to a resource, and leaves a team past its quota of that.
// So a team whose quota has been lowered can still make the changes that add nothing.
func (quotas Amounts) Check(team string, resource Resource, used, wanted float64) error {
	if quota, limited := quotas[resource]; limited && wanted > 0 && math.Round((used+wanted)*1000)/1000 > quota {
		return &QuotaError{team, resource, quota, used, wanted}
	}
	return nil
}

// withinQuotas makes a change to what is stored, unless that takes the team past a quota of those resources.
func (s *Store) withinQuotas(ctx context.Context, team string, resources []Resource, change func(*sql.Tx) error) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		quotas, err := lockQuotas(ctx, tx, team)
		before := make([]float64, len(resources))
		for i := 0; i < len(resources) && err == nil; i++ {
			before[i], err = measure(ctx, tx, team, resources[i])
		}
		if err == nil {
			err = change(tx)
		}
		for i := 0; i < len(resources) && err == nil; i++ {
			var after float64
			if after, err = measure(ctx, tx, team, resources[i]); err == nil {
				err = quotas.Check(team, resources[i], before[i], after-before[i])
			}
		}
		return err
	})
}

// changeWithinQuotas is withinQuotas for a statement that should change exactly one row.
func (s *Store) changeWithinQuotas(ctx context.Context, team string, resources []Resource, statement string, args ...any) error {
	return s.withinQuotas(ctx, team, resources, func(tx *sql.Tx) error { return oneRow(tx.ExecContext(ctx, statement, args...)) })
}

func milliCPUs(limits policy.Limits) int64 { return int64(math.Round(limits.CPUs * 1000)) }

// Reserve counts a sandbox that is new or paused as running until Unreserve, by when its own row should say so.
func (s *Store) Reserve(ctx context.Context, b Sandbox) error {
	milli, memory := milliCPUs(b.Profile.Limits), int64(b.Profile.Limits.Memory)
	wanted := Amounts{RunningSandboxes: 1, KeptSandboxes: 1, CPUs: float64(milli) / 1000, MemoryBytes: float64(memory)}
	if b.State == Paused {
		wanted[KeptSandboxes] = 0
	}
	return s.transact(ctx, func(tx *sql.Tx) error {
		quotas, err := lockQuotas(ctx, tx, b.Team)
		if err != nil {
			return err
		}
		used, err := s.measureSandboxes(ctx, tx, b.Team)
		for _, resource := range StartResources {
			err = cmp.Or(err, quotas.Check(b.Team, resource, used[resource], wanted[resource]))
		}
		if err != nil {
			return err
		}
		return oneRow(tx.ExecContext(ctx, `INSERT INTO reservations (sandbox, team, node, milli_cpus, memory) VALUES ($1, $2, $3, $4, $5)
			ON CONFLICT (sandbox) DO UPDATE SET node = $3, milli_cpus = $4, memory = $5`, b.ID, b.Team, b.Node, milli, memory))
	})
}

// Unreserve ends a sandbox's reservation.
func (s *Store) Unreserve(ctx context.Context, id string) error {
	_, err := s.db.ExecContext(ctx, `DELETE FROM reservations WHERE sandbox = $1`, id)
	return err
}

// Recount drops the reservations that a node's last run has left, and counts its sandboxes by the limits that they have now.
func (s *Store) Recount(ctx context.Context, node string, inherited []Sandbox) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `DELETE FROM reservations WHERE node = $1`, node)
		for i := 0; i < len(inherited) && err == nil; i++ {
			limits := inherited[i].Profile.Limits
			_, err = tx.ExecContext(ctx, `UPDATE sandboxes SET milli_cpus = $2, memory = $3 WHERE id = $1 AND (milli_cpus <> $2 OR memory <> $3)`,
				inherited[i].ID, milliCPUs(limits), int64(limits.Memory))
		}
		return err
	})
}
