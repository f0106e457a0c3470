package control

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// soon is the wait for what ends by itself. later is for what someone must delete, and is past what clients wait unasked.
	soon, later = 2 * time.Second, 5 * time.Minute
	// maxCount and maxBytes are whole numbers in any client's JSON.
	maxCount, maxBytes = 1e9, 1 << 53
)

// Quota describes one kind.
type Quota struct {
	store.Resource
	// Flag sets it on the command line.
	Flag, Noun string
	remedy     string
	wait       time.Duration
}

// Quotas are all the kinds.
var Quotas = []Quota{
	{store.RunningSandboxes, "sandboxes", "running sandboxes", "kill or pause one", soon},
	{store.KeptSandboxes, "kept-sandboxes", "sandboxes, running or paused", "kill one", soon},
	{store.CPUs, "cpus", "CPUs", "kill or pause a sandbox, ask for fewer", soon},
	{store.MemoryBytes, "memory", "memory", "kill or pause a sandbox, ask for less", soon},
	{store.Snapshots, "snapshots", "snapshots", "delete one", later},
	{store.Volumes, "volumes", "volumes", "delete one", later},
	{store.VolumeBytes, "volume-size", "volume space", "delete or shrink a volume, ask for a smaller one", later},
	{store.Templates, "templates", "templates", "delete one", later},
	{store.Builds, "builds", "builds at once", "wait for one to end", 5 * soon},
	{Resource: store.StartsPerMinute, Flag: "starts-per-minute", Noun: "sandbox starts a minute"},
	{Resource: store.RequestsPerMinute, Flag: "requests-per-minute", Noun: "requests a minute"},
}

// QuotaOf returns the zero Quota for a resource that there is not.
func QuotaOf(resource store.Resource) Quota {
	if i := slices.IndexFunc(Quotas, func(q Quota) bool { return q.Resource == resource }); i >= 0 {
		return Quotas[i]
	}
	return Quota{}
}

// IsSize reports whether its amounts are bytes.
func (q Quota) IsSize() bool {
	return q.Resource == store.MemoryBytes || q.Resource == store.VolumeBytes
}

// Format writes one of its amounts.
func (q Quota) Format(amount float64) string {
	if q.IsSize() {
		return policy.Size(amount).String()
	}
	return strconv.FormatFloat(amount, 'f', -1, 64)
}

func checkQuotas(quotas map[store.Resource]*float64) error {
	for resource, amount := range quotas {
		q, least, most := QuotaOf(resource), 0.0, float64(maxCount)
		if q.IsSize() {
			most = maxBytes
		} else if resource == store.RequestsPerMinute || resource == store.StartsPerMinute {
			least = 1
		}
		switch {
		case q.Resource == "":
			var known []string
			for _, q := range Quotas {
				known = append(known, string(q.Resource))
			}
			return fault.New(fault.Invalid, "there is no quota %.64q: they are %s", resource, strings.Join(known, ", "))
		case amount == nil:
		case !(*amount >= least && *amount <= most):
			return fault.New(fault.Invalid, "the quota %s must be from %s to %s, or null for none", resource, q.Format(least), q.Format(most))
		case resource != store.CPUs && *amount != math.Trunc(*amount):
			return fault.New(fault.Invalid, "the quota %s must be a whole number", resource)
		}
	}
	return nil
}

// explainQuota puts the store's refusals into words, and passes on any other error.
func explainQuota(err error) error {
	if errors.Is(err, store.ErrTeamRemoved) {
		return fault.New(fault.Unauthenticated, "%v", err)
	}
	over, ok := errors.AsType[*store.QuotaError](err)
	if !ok {
		return err
	}
	q := QuotaOf(over.Resource)
	raise := "the operator raise it with \"caisson team set " + over.Team + " --" + q.Flag + "\""
	if over.Wanted > over.Quota { // no wait would help
		return fault.New(fault.Forbidden, "team %s has a quota of %s for %s, and this alone takes %s: have %s",
			over.Team, q.Format(over.Quota), q.Noun, q.Format(over.Wanted), raise)
	}
	return fault.Retry(q.wait, "team %s has a quota of %s for %s, uses %s, and this takes %s more: %s, or have %s",
		over.Team, q.Format(over.Quota), q.Noun, q.Format(over.Used), q.Format(over.Wanted), q.remedy, raise)
}

// isOverQuota tells a team's quotas and rates from a server that is full.
func isOverQuota(err error) bool {
	f, ok := fault.As(err)
	return ok && f.RetryAfter > 0
}

// overQuota is explainQuota for a refusal that nothing else records.
func (c *Control) overQuota(by Principal, err error) error {
	if over, ok := errors.AsType[*store.QuotaError](err); ok {
		c.note(by.event("quota.refused", audit.Details{"quota": over.Resource, "limit": over.Quota, "used": over.Used, "wanted": over.Wanted}))
	}
	return explainQuota(err)
}

// checkRoom spares costly work that the store would then refuse. It is not the decision.
func (c *Control) checkRoom(ctx context.Context, by Principal, resource store.Resource) error {
	team, err := c.team(ctx, by.Team)
	if _, limited := team.Quotas[resource]; err != nil || !limited {
		return err
	}
	used, err := c.records.Used(ctx, by.Team)
	if err != nil {
		return err
	}
	return c.overQuota(by, team.Quotas.Check(by.Team, resource, used[resource], 1))
}

// reserve takes the team's decisions on a sandbox that is to start or resume. Call release once its
// row says that it runs, or it has failed to. A team with no such quota pays for no statement.
func (c *Control) reserve(ctx context.Context, record store.Sandbox, paced bool) (release func(), _ error) {
	team, err := c.team(ctx, record.Team)
	if err != nil {
		return nil, err
	}
	if team.Profiles != nil && !slices.Contains(team.Profiles, record.Profile.Name) {
		return nil, fault.New(fault.Forbidden, "team %s may no longer use the profile %q", team.Name, record.Profile.Name)
	}
	release = func() {}
	if slices.ContainsFunc(store.StartResources, func(r store.Resource) bool { _, has := team.Quotas[r]; return has }) {
		ctx := context.WithoutCancel(ctx) // or it could be made, and reported as failed
		unreserve := func(ctx context.Context) error { return c.records.Unreserve(ctx, record.ID) }
		if err := c.records.Reserve(ctx, record); err != nil {
			c.settleLater("reservation "+record.ID, err, unreserve) // it may have been made
			return nil, explainQuota(err)
		}
		release = func() {
			if err := unreserve(ctx); err != nil {
				c.settleLater("reservation "+record.ID, err, unreserve)
				c.log.Error("a sandbox counts against its team's quotas until the next start", "sandbox", record.ID, "error", err)
			}
		}
	}
	if !paced {
		return release, nil
	}
	if err := c.pace(ctx, team, store.StartsPerMinute, ""); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// Throttle counts a request against its team's rate. Each role has the whole rate to itself, so
// that no agent keeps an admin from revoking its key, and the operator has no limit.
func (c *Control) Throttle(ctx context.Context, by Principal) error {
	if by.Credential == "" || by.IsOperator() || c.isWorker() { // whose front has counted it
		return nil
	}
	team, err := c.team(ctx, by.Team)
	if err != nil {
		return err
	}
	return c.pace(ctx, team, store.RequestsPerMinute, by.Role)
}

type rateKey struct {
	team     string
	resource store.Resource
	role     Role
}

// pace takes one from a bucket that holds a minute's worth, and refills evenly.
func (c *Control) pace(ctx context.Context, team store.Team, resource store.Resource, role Role) (err error) {
	perMinute, limited := team.Quotas[resource]
	var wait time.Duration
	switch {
	case !limited:
	case c.isWorker():
		err = c.worker.Fronts.PaceStart(ctx, team.Name)
	case c.isFront():
		wait, err = c.store.Take(ctx, team.Name, resource, string(role), perMinute)
	default:
		wait = c.teams.take(rateKey{team.Name, resource, role}, perMinute)
	}
	if wait == 0 {
		return err
	}
	q, seconds := QuotaOf(resource), math.Ceil(wait.Seconds())
	return fault.Retry(time.Duration(seconds)*time.Second,
		"team %s has reached its limit of %s %s: try again in %.0fs, or have the operator raise it with \"caisson team set %[1]s --%[5]s\"",
		team.Name, q.Format(perMinute), q.Noun, seconds, q.Flag)
}

// take returns zero, or else how long it will be until the bucket has one.
func (t *teams) take(key rateKey, perMinute float64) time.Duration {
	found, known := t.rates.Load(key)
	if !known || found.(*rate.Limiter).Burst() != int(perMinute) {
		if known {
			t.rates.CompareAndDelete(key, found)
		}
		found, _ = t.rates.LoadOrStore(key, rate.NewLimiter(rate.Limit(perMinute/60), int(perMinute)))
	}
	bucket := found.(*rate.Limiter)
	if bucket.Allow() {
		return 0
	}
	return max(time.Duration((1-bucket.Tokens())/perMinute*float64(time.Minute)), time.Second)
}
