package alert

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	// BaselineVersion is that of a Baseline's JSON.
	BaselineVersion = 1
	// MaxEndpoints bounds a baseline. Past it, the one that was used longest ago is forgotten.
	MaxEndpoints = 1024
	// PackagesRule starts the name of each rule for a package mirror.
	PackagesRule = "packages"

	defaultLearn       = 24 * time.Hour
	defaultPeriod      = time.Hour
	defaultFactor      = 3
	defaultLeastBytes  = 16 << 20
	defaultLeastAsking = 10
)

// Drift is how every key's baseline is learned. The zero value has the defaults.
type Drift struct {
	// Learn runs from a key's first use. Period is what amounts are added up over.
	Learn, Period time.Duration
}

func (d Drift) learn() time.Duration  { return cmp.Or(d.Learn, defaultLearn) }
func (d Drift) period() time.Duration { return cmp.Or(d.Period, min(defaultPeriod, d.learn())) }

// Growth says when an amount has grown: past Factor times its baseline, and past Least.
type Growth struct {
	Factor float64
	Least  int64
}

// Measure names an amount.
type Measure string

// The measures.
const (
	Sent     Measure = "sent"
	Received Measure = "received"
	Asking   Measure = "permissions"
)

var measures = []Measure{Sent, Received, Asking}

// Use is what a key has done that its baseline has not been told of.
type Use struct {
	// Endpoints has the host of each.
	Endpoints map[string]string
	Amounts   map[Measure]int64
}

// IsUse reports whether Add may take something from events of this action.
func IsUse(action string) bool {
	switch action {
	case "egress.connect", "egress.close", "approval.request", "sandbox.network", "sandbox.refused", "access.denied":
		return true
	}
	return false
}

// Add takes in an audit event, and reports whether it was of any account.
func (u *Use) Add(s *Settings, action string, d Details) bool {
	if u.Amounts == nil {
		u.Endpoints, u.Amounts = map[string]string{}, map[Measure]int64{}
	}
	switch {
	case !IsUse(action) || strings.HasPrefix(d.text("rule"), PackagesRule):
		return false // what is installed differs from day to day
	case action == "egress.connect":
		if s.ActionFor(NewEndpoint) == Off || len(u.Endpoints) >= MaxEndpoints {
			return false
		}
		u.Endpoints[endpointOf(d)] = d.text("host")
	case action == "egress.close":
		if s.ActionFor(GrowingVolume) == Off {
			return false
		}
		u.Amounts[Sent] += d.number("sent")
		u.Amounts[Received] += d.number("received")
	case s.ActionFor(GrowingPermissions) == Off:
		return false
	default:
		u.Amounts[Asking]++
	}
	return true
}

// Baseline is what is usual for one key. Its amounts are learned once and then
// stand, since a baseline that followed use could be led anywhere in small steps.
type Baseline struct {
	Version int `json:"version"`
	// It learns from Since, and flags drift from LearnsUntil.
	Since       time.Time `json:"since"`
	LearnsUntil time.Time `json:"learnsUntil"`
	// Endpoints has when each was last used.
	Endpoints map[string]time.Time `json:"endpoints"`
	// Usual is the most that a period had while the key was being learned, and Current what the one from PeriodStart has.
	Usual       map[Measure]int64 `json:"usual"`
	Current     map[Measure]int64 `json:"current"`
	PeriodStart time.Time         `json:"periodStart"`
	// Flagged is what Current had at its last alert.
	Flagged map[Measure]int64 `json:"flagged"`
}

// NewBaseline returns one that starts to learn.
func NewBaseline(now time.Time) *Baseline {
	return &Baseline{
		Version: BaselineVersion, Since: now, PeriodStart: now,
		Endpoints: map[string]time.Time{}, Usual: map[Measure]int64{}, Current: map[Measure]int64{}, Flagged: map[Measure]int64{},
	}
}

// Apply takes in what one sandbox with those settings has done, and returns the drift that it shows.
func (b *Baseline) Apply(drift Drift, s *Settings, now time.Time, use Use) (alerts []Alert) {
	b.LearnsUntil = b.Since.Add(drift.learn())
	learning := now.Before(b.LearnsUntil)
	for _, endpoint := range slices.Sorted(maps.Keys(use.Endpoints)) {
		if _, known := b.Endpoints[endpoint]; !known && !learning && !hasHost(s.ExpectedEndpoints, use.Endpoints[endpoint]) {
			alerts = append(alerts, Alert{Kind: NewEndpoint, Summary: "the key reached an endpoint that is not in its baseline", Subject: endpoint})
			if s.ActionFor(NewEndpoint).Stops() {
				continue // or the next sandbox would get through
			}
		}
		b.remember(endpoint, now)
	}

	if passed := now.Sub(b.PeriodStart); passed >= drift.period() {
		b.PeriodStart = now.Add(-(passed % drift.period()))
		clear(b.Current)
		clear(b.Flagged)
	}
	for _, measure := range measures {
		if use.Amounts[measure] <= 0 {
			continue
		}
		if b.Current[measure] += use.Amounts[measure]; learning {
			b.Usual[measure] = max(b.Usual[measure], b.Current[measure])
		} else if grown, raised := b.judgeGrowth(s, measure, drift.period()); raised {
			alerts = append(alerts, grown)
		}
	}
	return alerts
}

func (b *Baseline) remember(endpoint string, now time.Time) {
	if b.Endpoints[endpoint] = now.Truncate(time.Second); len(b.Endpoints) > MaxEndpoints {
		oldest := endpoint
		for other, used := range b.Endpoints {
			if oldest == endpoint || other != endpoint && used.Before(b.Endpoints[oldest]) {
				oldest = other
			}
		}
		delete(b.Endpoints, oldest)
	}
}

func (b *Baseline) judgeGrowth(s *Settings, measure Measure, period time.Duration) (Alert, bool) {
	kind, growth, least := GrowingVolume, s.Volume, int64(defaultLeastBytes)
	if measure == Asking {
		kind, growth, least = GrowingPermissions, s.Permissions, defaultLeastAsking
	}
	current, usual := b.Current[measure], b.Usual[measure]
	if current <= cmp.Or(growth.Least, least) || float64(current) <= cmp.Or(growth.Factor, defaultFactor)*float64(usual) {
		return Alert{}, false
	}
	// People hear of it again when it has doubled, but every sandbox that adds to it is stopped.
	if current/2 < b.Flagged[measure] && !s.ActionFor(kind).Stops() {
		return Alert{}, false
	}
	b.Flagged[measure] = current
	summary := fmt.Sprintf("the key asked for permission %d times within %v, and its baseline is %d", current, period, usual)
	if measure != Asking {
		summary = fmt.Sprintf("the key %s %s within %v, and its baseline is %s", measure, humanize.IBytes(uint64(current)), period, humanize.IBytes(uint64(usual)))
	}
	return Alert{Kind: kind, Summary: summary, Subject: string(measure), Group: summary}, true
}
