package control

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// saveUseEvery is how often memory is sampled, and how much of the count a crash can lose.
	saveUseEvery = 10 * time.Second
	maxUsageRows = 100_000
)

// metering moves what a server's node has counted into the store.
type metering struct {
	// stop is nil where nothing is counted.
	stop    context.CancelFunc
	stopped sync.WaitGroup

	mu sync.Mutex // guards the fields below
	// unsaved waits for the next try, after a failure. Its keys have no Use.
	unsaved map[store.UseBy]store.Use
	// doubtful is what a worker has sent and had no answer to. It goes again as it was, so that a front knows a repeat.
	doubtful []store.UseBy
}

func (c *Control) startMetering() {
	var ctx context.Context
	ctx, c.metering.stop = context.WithCancel(context.Background())
	c.metering.unsaved = map[store.UseBy]store.Use{}
	c.metering.stopped.Go(func() {
		for ticks := time.Tick(saveUseEvery); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				c.SaveUse()
			}
		}
	})
}

// stopMetering comes after the node's close, which takes its last readings.
func (c *Control) stopMetering() {
	if c.metering.stop != nil {
		c.metering.stop()
		c.metering.stopped.Wait()
		c.SaveUse()
	}
}

func useOf(u node.Use) store.Use {
	return store.Use{
		SandboxSeconds: u.Awake.Seconds(), CPUSeconds: u.CPU.Seconds(), EgressBytes: u.Egress,
		MemoryGiBSeconds: u.Memory / float64(policy.GiB), ReservedGiBSeconds: u.Reserved / float64(policy.GiB),
	}
}

// SaveUse stores what the node has counted.
func (c *Control) SaveUse() {
	m := &c.metering
	m.mu.Lock()
	defer m.mu.Unlock()
	hour := time.Now().UTC().Truncate(time.Hour)
	for account, use := range c.node.TakeUse() {
		addUse(m.unsaved, store.UseBy{Team: account.Team, Principal: account.Principal, At: hour, Use: useOf(use)})
	}
	for m.doubtful != nil || len(m.unsaved) > 0 {
		all := m.doubtful
		if all == nil {
			all = listUse(m.unsaved)
			clear(m.unsaved)
		}
		err := c.records.AddUse(context.Background(), all)
		if m.doubtful = nil; err == nil {
			continue
		}
		c.log.Error("could not store the teams' usage", "error", err)
		if c.isWorker() {
			m.doubtful = all
			return
		}
		for _, use := range all {
			addUse(m.unsaved, use)
		}
		return
	}
}

func addUse(sums map[store.UseBy]store.Use, more store.UseBy) {
	key := store.UseBy{Team: more.Team, Principal: more.Principal, At: more.At}
	more.Add(sums[key])
	sums[key] = more.Use
}

func listUse(sums map[store.UseBy]store.Use) []store.UseBy {
	all := slices.SortedFunc(maps.Keys(sums), func(a, b store.UseBy) int {
		return cmp.Or(cmp.Compare(a.Team, b.Team), a.At.Compare(b.At), cmp.Compare(a.Principal, b.Principal))
	})
	for i, key := range all {
		all[i].Use = sums[key]
	}
	return all
}

// UsageQuery selects usage, which is kept by the hour in UTC.
type UsageQuery struct {
	// Team is empty for the caller's own, or for the operator all.
	Team string
	// From and To may be zero. An hour that they cut is taken whole.
	From, To time.Time
	// Per is hour, day or month, or empty for one sum.
	Per        string
	Principals bool
}

// TeamUsage is what a team's sandboxes have used, or those that one principal created.
type TeamUsage struct {
	Team      string    `json:"team"`
	Principal string    `json:"principal,omitempty"`
	From      time.Time `json:"from,omitzero"`
	To        time.Time `json:"to,omitzero"`
	store.Use
}

var usageSpans = map[string]time.Duration{"": 0, "hour": time.Hour, "day": 24 * time.Hour, "month": 24 * time.Hour}

// TeamUsage returns sums up to this moment, by team, time and principal. A team that has used nothing has none.
func (c *Control) TeamUsage(ctx context.Context, by Principal, query UsageQuery) ([]TeamUsage, error) {
	if err := c.require(by, Admin, "reading usage"); err != nil {
		return nil, err
	}
	span, known := usageSpans[query.Per]
	switch {
	case !known:
		return nil, fault.New(fault.Invalid, "usage is per hour, day or month, not %.64q", query.Per)
	case !query.To.IsZero() && !query.From.Before(query.To):
		return nil, fault.New(fault.Invalid, "the start of the period must be before its end")
	case query.To.After(time.Now().AddDate(100, 0, 0)):
		return nil, fault.New(fault.Invalid, "the period ends more than 100 years from now")
	case !by.IsOperator() && query.Team != "" && query.Team != by.Team:
		return nil, errNoTeam(query.Team)
	case !by.IsOperator():
		query.Team = by.Team
	}
	records, err := c.secrets()
	if err == nil && query.Team != "" {
		if _, err = records.Team(ctx, query.Team); errors.Is(err, store.ErrNotFound) { // one that was removed still has its usage
			err = errNoTeam(query.Team)
		}
	}
	if err != nil {
		return nil, err
	}
	if c.metering.stop != nil {
		c.SaveUse()
	} else if c.isFront() {
		c.workers.SaveUse(ctx, query.Team)
	}
	if query.From = query.From.UTC().Truncate(time.Hour); !query.To.IsZero() {
		query.To = query.To.UTC().Add(time.Hour - 1).Truncate(time.Hour)
	}
	sums, err := records.Uses(ctx, store.UseQuery{
		Team: query.Team, From: query.From, To: cmp.Or(query.To, time.UnixMilli(math.MaxInt64)), Span: span, ByPrincipal: query.Principals, Limit: maxUsageRows + 1,
	})
	if len(sums) > maxUsageRows {
		return nil, fault.New(fault.TooLarge, "that takes more than %d rows: ask for a shorter period, or for one team", maxUsageRows)
	}
	return query.rowsOf(sums), err
}

func (q UsageQuery) rowsOf(sums []store.UseBy) []TeamUsage {
	if q.Per == "month" {
		months := map[store.UseBy]store.Use{}
		for _, day := range sums {
			day.At = day.At.AddDate(0, 0, 1-day.At.Day())
			addUse(months, day)
		}
		sums = listUse(months)
	}
	rows := make([]TeamUsage, len(sums))
	for i, sum := range sums {
		row := TeamUsage{sum.Team, sum.Principal, q.From, q.To, sum.Use}
		if q.Per != "" {
			end := sum.At.Add(usageSpans[q.Per])
			if q.Per == "month" {
				end = sum.At.AddDate(0, 1, 0)
			}
			if sum.At.After(row.From) {
				row.From = sum.At
			}
			if row.To.IsZero() || end.Before(row.To) {
				row.To = end
			}
		}
		for _, amount := range []*float64{&row.SandboxSeconds, &row.CPUSeconds, &row.MemoryGiBSeconds, &row.ReservedGiBSeconds} {
			*amount = math.Round(*amount*1000) / 1000
		}
		rows[i] = row
	}
	return rows
}
