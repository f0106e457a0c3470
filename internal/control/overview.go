package control

import (
	"context"
	"errors"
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
	c, search := o.control, strings.ToLower(strings.TrimSpace(query.Search))
	if err := c.require(by, Agent, "listing sandboxes"); err != nil {
		return overview, err
	}
	if overview.Running, overview.Paused, err = c.store.CountSandboxes(ctx, by.Team); err != nil {
		return overview, err
	}
	// One whose end has not reached the audit sinks is still listed as running.
	unconfirmed, err := c.endedUnconfirmed(ctx, by.Team)
	if err != nil {
		return overview, err
	}
	for _, record := range unconfirmed {
		if record.State == store.Paused {
			overview.Paused++
		} else {
			overview.Running++
		}
	}
	var records []store.Sandbox
	if query.Ended {
		records, err = c.store.EndedSandboxes(ctx, by.Team, endedSearched)
		records = slices.DeleteFunc(records, func(record store.Sandbox) bool { return !mentions(record, search) || isAmong(unconfirmed, record) })
		overview.Matching = len(records)
	} else if records, overview.Matching, err = c.newestMentioning(ctx, by.Team, search, unconfirmed); search == "" {
		overview.Matching = overview.Running + overview.Paused
	}
	if err != nil {
		return overview, err
	}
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

func isAmong(records []store.Sandbox, record store.Sandbox) bool {
	return slices.ContainsFunc(records, func(other store.Sandbox) bool { return other.ID == record.ID })
}

// endedUnconfirmed returns those that are not yet reported gone, and that the store no longer counts.
func (c *Control) endedUnconfirmed(ctx context.Context, team string) (ended []store.Sandbox, _ error) {
	shown, err := c.withUnconfirmed(ctx, team, nil)
	if err != nil || c.isFront() { // which knows of none but by its row
		return shown, err
	}
	for _, record := range shown {
		stored, err := c.store.Sandbox(ctx, record.ID)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		if err != nil || stored.State == store.Ended {
			ended = append(ended, record)
		}
	}
	return ended, nil
}

// newestMentioning returns enough of the live and the unconfirmed for an overview. It counts all that match only for a search.
func (c *Control) newestMentioning(ctx context.Context, team, search string, unconfirmed []store.Sandbox) (newest []store.Sandbox, count int, _ error) {
	for record, err := range c.store.ListSandboxes(ctx, store.Listing{Team: team, NewestFirst: true, Mentions: search}, maxOverview) {
		if err != nil {
			return nil, 0, err
		}
		if !mentions(record, search) {
			continue
		}
		if count++; count <= maxOverview {
			newest = append(newest, record)
		}
		if count == maxOverview && search == "" {
			break
		}
	}
	for _, record := range unconfirmed {
		if mentions(record, search) {
			newest, count = append(newest, record), count+1
		}
	}
	slices.SortStableFunc(newest, func(a, b store.Sandbox) int { return b.StartedAt.Compare(a.StartedAt) })
	return newest, count, nil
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
