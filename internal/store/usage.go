package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Use is what sandboxes have used.
type Use struct {
	// SandboxSeconds is their time awake, and ReservedGiBSeconds that time by their limit on memory.
	SandboxSeconds     float64 `json:"sandboxSeconds"`
	CPUSeconds         float64 `json:"cpuSeconds"`
	MemoryGiBSeconds   float64 `json:"memoryGiBSeconds"`
	ReservedGiBSeconds float64 `json:"reservedGiBSeconds"`
	EgressBytes        int64   `json:"egressBytes"`
}

// Add adds to it.
func (u *Use) Add(more Use) {
	u.SandboxSeconds += more.SandboxSeconds
	u.CPUSeconds += more.CPUSeconds
	u.MemoryGiBSeconds += more.MemoryGiBSeconds
	u.ReservedGiBSeconds += more.ReservedGiBSeconds
	u.EgressBytes += more.EgressBytes
}

// UseBy is a principal's use in the hour that holds a time.
type UseBy struct {
	Team, Principal string
	At              time.Time
	Use
}

// AddUse adds all of it to the totals, or none.
func (s *Store) AddUse(ctx context.Context, all []UseBy) error {
	return s.transact(ctx, func(tx *sql.Tx) error { return addUse(ctx, tx, all) })
}

// AddUseOnce is AddUse for a worker, which sends the same again until it has an answer. It is for PostgreSQL alone.
func (s *Store) AddUseOnce(ctx context.Context, epoch int64, all []UseBy) error {
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(jsonText(all))))
	return s.transact(ctx, func(tx *sql.Tx) error {
		err := oneRow(tx.ExecContext(ctx, `UPDATE workers SET used = $2, seen_at = now() WHERE epoch = $1 AND used <> $2`, epoch, digest))
		if errors.Is(err, ErrNotFound) {
			return nil
		}
		return cmp.Or(err, addUse(ctx, tx, all))
	})
}

func addUse(ctx context.Context, tx *sql.Tx, all []UseBy) (err error) {
	hour := func(u UseBy) int64 { return u.At.Truncate(time.Hour).UnixMilli() }
	// Two calls that took the same rows in different orders would deadlock.
	all = slices.SortedFunc(slices.Values(all), func(a, b UseBy) int {
		return cmp.Or(cmp.Compare(a.Team, b.Team), cmp.Compare(hour(a), hour(b)), cmp.Compare(a.Principal, b.Principal))
	})
	for i := 0; i < len(all) && err == nil; i++ {
		u := all[i]
		_, err = tx.ExecContext(ctx, `INSERT INTO usage_hours
				(team, hour, principal, sandbox_seconds, cpu_seconds, memory_gib_seconds, reserved_gib_seconds, egress_bytes)
				VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (team, hour, principal) DO UPDATE SET
				sandbox_seconds = usage_hours.sandbox_seconds + $4, cpu_seconds = usage_hours.cpu_seconds + $5,
				memory_gib_seconds = usage_hours.memory_gib_seconds + $6, reserved_gib_seconds = usage_hours.reserved_gib_seconds + $7,
				egress_bytes = usage_hours.egress_bytes + $8`,
			u.Team, hour(u), u.Principal, u.SandboxSeconds, u.CPUSeconds, u.MemoryGiBSeconds, u.ReservedGiBSeconds, u.EgressBytes)
	}
	return err
}

// UseQuery selects the hours that start from From and before To, and says what to keep apart.
type UseQuery struct {
	// Team is empty for all.
	Team     string
	From, To time.Time
	// Span is a whole number of hours, or zero to add up all.
	Span        time.Duration
	ByPrincipal bool
	Limit       int
}

// Uses returns sums by team, time and principal, in that order.
func (s *Store) Uses(ctx context.Context, q UseQuery) ([]UseBy, error) {
	return query(ctx, s, func(rows *sql.Rows) (u UseBy, err error) {
		var at int64
		err = rows.Scan(&u.Team, &at, &u.Principal, &u.SandboxSeconds, &u.CPUSeconds, &u.MemoryGiBSeconds, &u.ReservedGiBSeconds, &u.EgressBytes)
		u.At = time.UnixMilli(at).UTC()
		return u, err
	}, `SELECT team, coalesce(hour - hour % nullif(CAST($4 AS BIGINT), 0), 0), CASE WHEN $5 THEN principal ELSE '' END,
		sum(sandbox_seconds), sum(cpu_seconds), sum(memory_gib_seconds), sum(reserved_gib_seconds), sum(egress_bytes)
		FROM usage_hours WHERE (team = $1 OR $1 = '') AND hour >= $2 AND hour < $3 GROUP BY 1, 2, 3 ORDER BY 1, 2, 3 LIMIT $6`,
		q.Team, q.From.UnixMilli(), q.To.UnixMilli(), q.Span.Milliseconds(), q.ByPrincipal, q.Limit)
}
