package control

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	maxOverview = 100
	// endedSearched is how many of the latest ended sandboxes a search looks at.
	endedSearched = 1000
	overviewSpan  = 5 * time.Minute
)

// OverviewQuery selects sandboxes.
type OverviewQuery struct {
	// Ended asks for those that have ended, in place of the running and the paused.
	Ended bool
	// Search is part of an ID, a template, a principal, a profile or a value of the metadata.
	Search string
}

// Overview is the newest of the sandboxes that match, newest first.
type Overview struct {
	Sandboxes []Sampled
	Matching  int
	// Running and Paused count all of the team's.
	Running, Paused int
}

// Sampled is a sandbox with what it has used in the last minutes.
type Sampled struct {
	store.Sandbox
	Glance
}

// Overview asks no guest, so it can be called often.
func (o *Observer) Overview(ctx context.Context, by Principal, query OverviewQuery) (overview Overview, err error) {
	records, err := o.control.List(ctx, by)
	if err != nil {
		return overview, err
	}
	for _, record := range records {
		if record.State == store.Paused {
			overview.Paused++
		} else {
			overview.Running++
		}
	}
	if slices.Reverse(records); query.Ended {
		if records, err = o.control.store.EndedSandboxes(ctx, by.Team, endedSearched); err != nil {
			return overview, err
		}
		// One whose end has not reached the audit sinks is still listed as running.
		unconfirmed, err := o.control.withUnconfirmed(ctx, by.Team, nil)
		if err != nil {
			return overview, err
		}
		records = slices.DeleteFunc(records, func(record store.Sandbox) bool {
			return slices.ContainsFunc(unconfirmed, func(other store.Sandbox) bool { return other.ID == record.ID })
		})
	}
	search := strings.ToLower(strings.TrimSpace(query.Search))
	records = slices.DeleteFunc(records, func(record store.Sandbox) bool { return !mentions(record, search) })
	overview.Matching = len(records)
	records = records[:min(len(records), maxOverview)]
	unended := slices.DeleteFunc(slices.Clone(records), func(record store.Sandbox) bool { return record.State == store.Ended })
	glances, failure := o.glances(ctx, unended, false)
	for _, record := range records {
		glance, known := glances[record.ID]
		shown := Sampled{record, glance}
		if record.State != store.Running || !by.IsOperator() && record.Profile.ByOperator {
			shown.Samples = nil
		}
		if failure != nil && !known && record.State == store.Running {
			shown.Notice = "its worker does not answer, so what it uses and what waits for a person are not known"
		}
		overview.Sandboxes = append(overview.Sandboxes, shown)
	}
	return overview, nil
}

func mentions(record store.Sandbox, lowerCase string) bool {
	texts := []string{record.ID, record.Template, record.Principal, record.Profile.Name}
	for _, value := range record.Metadata {
		texts = append(texts, value)
	}
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), lowerCase) })
}

// Pools returns those that are always kept. The others show what teams do, so only the operator sees them.
func (c *Control) Pools(by Principal) ([]node.PoolStatus, error) {
	if err := c.require(by, Agent, "listing pools"); err != nil {
		return nil, err
	}
	pools := c.node.Pools
	if c.isFront() {
		pools = c.workers.Pools
	}
	return slices.DeleteFunc(pools(), func(pool node.PoolStatus) bool { return !by.IsOperator() && !pool.Pinned }), nil
}
