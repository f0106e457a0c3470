package store

import (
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

// A reservation takes the place of its sandbox's row, so that the two can overlap without counting twice.
const (
	reserved    = ` FROM (SELECT milli_cpus, memory FROM reservations WHERE team = $1 UNION ALL SELECT milli_cpus, memory FROM sandboxes WHERE `
	unreserved  = ` AND team = $1 AND id NOT IN (SELECT sandbox FROM reservations WHERE team = $1)) AS counted`
	fromRunning = reserved + `state = 'running'` + unreserved
)

var measures = map[Resource]string{
	RunningSandboxes: `SELECT count(*)` + fromRunning,
	KeptSandboxes:    `SELECT count(*)` + reserved + `state IN ('running', 'paused')` + unreserved,
	CPUs:             `SELECT coalesce(sum(milli_cpus), 0) / 1000.0` + fromRunning,
	MemoryBytes:      `SELECT coalesce(sum(memory), 0)` + fromRunning,
	Snapshots:        `SELECT count(*) FROM snapshots WHERE team = $1`,
	Volumes:          `SELECT count(*) FROM volumes WHERE team = $1`,
	VolumeBytes:      `SELECT coalesce(sum(CAST(max_bytes AS DOUBLE PRECISION)), 0) FROM volumes WHERE team = $1`,
	Templates:        `SELECT count(*) FROM templates WHERE team = $1`,
	Builds:           `SELECT count(*) FROM template_builds WHERE team = $1 AND status = 'building'`,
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

// Used returns what a team has of some resources, or of all that are counted.
func (s *Store) Used(ctx context.Context, team string, only ...Resource) (used Amounts, err error) {
	if len(only) == 0 {
		for resource := range measures {
			only = append(only, resource)
		}
	}
	used = Amounts{}
	for _, resource := range only {
		if used[resource], err = measure(ctx, s.db, team, resource); err != nil {
			return nil, err
		}
	}
	return used, nil
}

// withinQuotas makes a change, unless it adds to one of the resources and leaves the team past its
// quota of that. So a team whose quota has been lowered can still make the changes that add nothing.
func (s *Store) withinQuotas(ctx context.Context, team string, resources []Resource, change func(*sql.Tx) error) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		t, err := lockTeam(ctx, tx, team)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		if !t.RemovedAt.IsZero() {
			return ErrTeamRemoved
		}
		var limited []QuotaError
		for _, resource := range resources {
			if quota, has := t.Quotas[resource]; has {
				before, err := measure(ctx, tx, team, resource)
				if err != nil {
					return err
				}
				limited = append(limited, QuotaError{Team: team, Resource: resource, Quota: quota, Used: before})
			}
		}
		if err := change(tx); err != nil {
			return err
		}
		for _, limit := range limited {
			after, err := measure(ctx, tx, team, limit.Resource)
			if err != nil {
				return err
			}
			if limit.Wanted = math.Round((after-limit.Used)*1000) / 1000; limit.Wanted > 0 && after > limit.Quota {
				return &limit
			}
		}
		return nil
	})
}

// changeWithinQuotas is withinQuotas for a statement that should change exactly one row.
func (s *Store) changeWithinQuotas(ctx context.Context, team string, resources []Resource, statement string, args ...any) error {
	return s.withinQuotas(ctx, team, resources, func(tx *sql.Tx) error { return oneRow(tx.ExecContext(ctx, statement, args...)) })
}

func milliCPUs(limits policy.Limits) int64 { return int64(math.Round(limits.CPUs * 1000)) }

// Reserve counts a sandbox as running until Unreserve, by when its own row should say so.
func (s *Store) Reserve(ctx context.Context, b Sandbox) error {
	return s.changeWithinQuotas(ctx, b.Team, StartResources, `INSERT INTO reservations (sandbox, team, node, milli_cpus, memory)
		VALUES ($1, $2, $3, $4, $5) ON CONFLICT (sandbox) DO UPDATE SET milli_cpus = $4, memory = $5`,
		b.ID, b.Team, b.Node, milliCPUs(b.Profile.Limits), int64(b.Profile.Limits.Memory))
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
