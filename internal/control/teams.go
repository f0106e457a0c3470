package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// DefaultTeam owns the keys that the first start makes. Its admins are the operator.
const DefaultTeam = policy.DefaultTeam

// teamFreshness is how long a change by another process can go unseen.
const teamFreshness = time.Second

type teams struct {
	// recent spares each request a query.
	recent atomic.Pointer[sync.Map]
	// rates holds a *rate.Limiter for each rateKey.
	rates sync.Map
}

type recentTeam struct {
	store.Team
	at time.Time
}

func (t *teams) forget() { t.recent.Store(new(sync.Map)) }

func errNoTeam(name string) error { return fault.New(fault.NotFound, "there is no team %.64q", name) }

func errTeamRemoved(name string) error {
	return fault.New(fault.Unauthenticated, "team %s has been removed", name)
}

// team returns one that has not been removed. Do not change what it holds.
func (c *Control) team(ctx context.Context, name string) (store.Team, error) {
	// Taken before the read, so that a change meanwhile discards what is put in it.
	trusted := c.trustedFor(teamFreshness)
	recent := c.teams.recent.Load()
	if cached, ok := recent.Load(name); ok && time.Since(cached.(recentTeam).at) < trusted {
		return cached.(recentTeam).Team, nil
	}
	team, err := c.records.Team(ctx, name)
	if errors.Is(err, store.ErrNotFound) || err == nil && !team.RemovedAt.IsZero() {
		return team, errNoTeam(name)
	}
	if err == nil {
		recent.Store(name, recentTeam{team, time.Now()})
	}
	return team, err
}

// visibleTeam returns the caller's own, or any for the operator. To others there is no other.
func (c *Control) visibleTeam(ctx context.Context, by Principal, name string) (store.Team, error) {
	if name = cmp.Or(name, by.Team); name != by.Team && !by.IsOperator() {
		return store.Team{}, errNoTeam(name)
	}
	return c.team(ctx, name)
}

// administered is visibleTeam for an admin.
func (c *Control) administered(ctx context.Context, by Principal, name, action string) (store.Team, error) {
	if err := c.require(by, Admin, action); err != nil {
		return store.Team{}, err
	}
	return c.visibleTeam(ctx, by, name)
}

// Team describes one.
type Team struct {
	Name string `json:"name"`
	// Profiles is left out if it may use all.
	Profiles  []string      `json:"profiles,omitempty"`
	Quotas    store.Amounts `json:"quotas"`
	Used      store.Amounts `json:"used"`
	CreatedAt time.Time     `json:"createdAt,omitzero"`
}

func (c *Control) describeTeam(ctx context.Context, team store.Team) (Team, error) {
	used, err := c.records.Used(ctx, team.Name)
	return Team{team.Name, team.Profiles, team.Quotas, used, team.CreatedAt.UTC()}, err
}

// Team returns the caller's own, or any for the operator.
func (c *Control) Team(ctx context.Context, by Principal, name string) (Team, error) {
	team, err := c.visibleTeam(ctx, by, name)
	if err != nil {
		return Team{}, err
	}
	return c.describeTeam(ctx, team)
}

// Teams lists all for the operator, and for others their own.
func (c *Control) Teams(ctx context.Context, by Principal) ([]Team, error) {
	if !by.IsOperator() {
		own, err := c.Team(ctx, by, by.Team)
		return []Team{own}, err
	}
	stored, err := c.store.Teams(ctx)
	all := make([]Team, len(stored))
	for i := 0; i < len(all) && err == nil; i++ {
		all[i], err = c.describeTeam(ctx, stored[i])
	}
	return all, err
}

// TeamSettings change a team. What they leave out stays as it is.
type TeamSettings struct {
	// Profiles that are empty, and not nil, are all of them.
	Profiles []string `json:"profiles,omitzero"`
	// Quotas has nil for one that is lifted.
	Quotas map[store.Resource]*float64 `json:"quotas,omitempty"`
}

// checkSettings returns what makes the change.
func (c *Control) checkSettings(name string, settings TeamSettings) (func(*store.Team), error) {
	profiles, err := c.checkProfiles(settings.Profiles)
	if err == nil && profiles != nil && name == DefaultTeam {
		err = fault.New(fault.Invalid, "team %s is the operator's, and has every profile: limit its agent keys instead", DefaultTeam)
	}
	return func(team *store.Team) {
		if settings.Profiles != nil {
			team.Profiles = profiles
		}
		for resource, quota := range settings.Quotas {
			if delete(team.Quotas, resource); quota != nil {
				team.Quotas[resource] = *quota
			}
		}
	}, cmp.Or(err, checkQuotas(settings.Quotas))
}

func (s TeamSettings) details() audit.Details {
	return audit.Details{"profiles": s.Profiles, "quotas": maps.Clone(s.Quotas)}
}

// CreateTeam makes one that has no keys yet.
func (c *Control) CreateTeam(ctx context.Context, by Principal, name string, settings TeamSettings) (Team, error) {
	if err := c.requireOperator(by, "making a team"); err != nil {
		return Team{}, err
	}
	if _, err := policy.ParseTeamName(name); err != nil {
		return Team{}, fault.New(fault.Invalid, "%v", err)
	}
	change, err := c.checkSettings(name, settings)
	if err != nil {
		return Team{}, err
	}
	taken := fault.New(fault.Conflict, "there is already a team %s", name)
	switch earlier, err := c.records.Team(ctx, name); {
	case err == nil && !earlier.RemovedAt.IsZero():
		return Team{}, fault.New(fault.Conflict, "a team that was removed had the name %s, and its records still do: choose another", name)
	case !errors.Is(err, store.ErrNotFound):
		return Team{}, cmp.Or(err, taken)
	}
	team := store.Team{Name: name, Quotas: store.Amounts{}, CreatedAt: time.Now().Truncate(time.Millisecond)}
	change(&team)
	if err := c.record(by.eventIn(name, "team.create", settings.details())); err != nil {
		return Team{}, err
	}
	if err = c.store.AddTeam(ctx, team); errors.Is(err, store.ErrNotFound) {
		err = taken
	}
	if err != nil {
		return Team{}, err
	}
	return c.describeTeam(ctx, team)
}

// ChangeTeam holds from the next call on. What the team already has stays, even past a lower quota.
func (c *Control) ChangeTeam(ctx context.Context, by Principal, name string, settings TeamSettings) (Team, error) {
	if err := c.requireOperator(by, "changing a team"); err != nil {
		return Team{}, err
	}
	change, err := c.checkSettings(name, settings)
	if err == nil {
		_, err = c.team(ctx, name)
	}
	if err == nil {
		err = c.record(by.eventIn(name, "team.change", settings.details()))
	}
	if err != nil {
		return Team{}, err
	}
	err = c.store.ChangeTeam(ctx, name, change)
	if c.teams.forget(); err != nil && !errors.Is(err, store.ErrNotFound) {
		return Team{}, err
	}
	return c.Team(ctx, by, name)
}

// RemoveTeam ends a team's keys, and deletes all that it has but its usage and its audit records. Without
// force, it must have no sandbox, snapshot, volume or template. A removal that has failed can be repeated.
func (c *Control) RemoveTeam(ctx context.Context, by Principal, name string, force bool) error {
	if err := c.requireOperator(by, "removing a team"); err != nil {
		return err
	}
	if name == DefaultTeam {
		return fault.New(fault.Invalid, "team %s is the operator's, and cannot be removed", DefaultTeam)
	}
	team, err := c.records.Team(ctx, name)
	if errors.Is(err, store.ErrNotFound) || err == nil && !team.RemovedAt.IsZero() && !force {
		return errNoTeam(name)
	}
	if err == nil && !force {
		err = c.checkEmpty(ctx, name)
	}
	if err == nil {
		err = c.record(by.eventIn(name, "team.remove", audit.Details{"force": force}))
	}
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	err = c.store.RemoveTeam(ctx, name)
	if c.teams.forget(); err != nil {
		return err
	}
	if c.endCredentialsOf(name); c.isFront() {
		c.workers.Refresh(ctx) // before the list, so that a create which that misses finds its team gone
	}
	return c.clearOut(ctx, Principal{Team: name, Name: by.Team + "/" + by.Name, Role: Admin, KeyID: by.KeyID})
}

func (c *Control) checkEmpty(ctx context.Context, name string) error {
	kept := []store.Resource{store.KeptSandboxes, store.Snapshots, store.Volumes, store.Templates}
	used, err := c.records.Used(ctx, name)
	var has []string
	for _, resource := range kept {
		if used[resource] > 0 {
			has = append(has, fmt.Sprintf("%s: %.0f", QuotaOf(resource).Noun, used[resource]))
		}
	}
	if has != nil {
		return fault.New(fault.Conflict, "team %s is not empty (%s): \"caisson team rm --force\" deletes these with it", name, strings.Join(has, "; "))
	}
	return err
}

// clearOut deletes all that an admin's team has, in an order that frees its volumes.
func (c *Control) clearOut(ctx context.Context, by Principal) error {
	var failures []error
	try := func(err error) {
		if !fault.Is(err, fault.NotFound) {
			failures = append(failures, err)
		}
	}
	kill := c.Kill
	if c.isFront() {
		kill = c.workers.Kill
	}
	sandboxes, err := c.List(ctx, by)
	try(err)
	for _, sandbox := range sandboxes {
		try(kill(ctx, by, sandbox.ID))
	}
	for _, w := range c.workspaces.store.List() {
		if w.Team == by.Team {
			try(w.Remove())
		}
	}
	snapshots, err := c.Snapshots(ctx, by, "", "")
	try(err)
	for _, snapshot := range snapshots {
		_, err := c.DeleteSnapshot(ctx, by, snapshot.ID)
		try(err)
	}
	volumes, err := c.Volumes(ctx, by, false)
	try(err)
	for _, v := range volumes {
		try(c.DeleteVolume(ctx, by, v.ID))
	}
	templates, err := c.Templates(ctx, by)
	try(err)
	for _, t := range templates {
		try(c.DeleteTemplate(ctx, by, t.ID))
	}
	secrets, err := c.Secrets(ctx, by)
	try(err)
	for _, s := range secrets {
		try(c.DeleteSecret(ctx, by, s.ID))
	}
	cassettes, err := c.Cassettes(by)
	try(err)
	for _, cassette := range cassettes {
		try(c.RemoveCassette(by, cassette.Name))
	}
	return errors.Join(failures...)
}
