package store

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/store/storetest"
)

// fronts are two handles on one database. A single machine has only one.
type fronts [2]*Store

func twoFronts(t *testing.T) fronts {
	url := storetest.Postgres(t)
	return fronts{connect(t, url), connect(t, url)}
}

func racing(t *testing.T, test func(*testing.T, fronts)) {
	t.Run("sqlite", func(t *testing.T) { s := open(t, ""); test(t, fronts{s, s}) })
	t.Run("postgres", func(t *testing.T) { test(t, twoFronts(t)) })
}

// race makes calls at once, and returns how many succeeded. The rest must have been refused, and not have failed.
func (f fronts) race(t *testing.T, calls int, call func(s *Store, i int) error) (succeeded int) {
	t.Helper()
	errs := make([]error, calls)
	var all sync.WaitGroup
	for i := range calls {
		all.Go(func() { errs[i] = call(f[i%2], i) })
	}
	all.Wait()
	for _, err := range errs {
		if _, over := errors.AsType[*QuotaError](err); err == nil {
			succeeded++
		} else if !over && !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrTeamRemoved) {
			t.Fatal(err)
		}
	}
	return succeeded
}

const rounds = 20

func TestRacingCallsPassNoLimit(t *testing.T) {
	racing(t, func(t *testing.T, f fronts) {
		ctx := t.Context()
		of(f[0].EnsureTemplate(ctx, Template{ID: "t"})).must(t)
		must(t, f[0].AddTeam(ctx, Team{Name: "a", Quotas: Amounts{RunningSandboxes: 3, Snapshots: 3, Volumes: 3, Templates: 3, Builds: 3}}))
		for name, c := range map[string]struct {
			want int
			call func(s *Store, id string) error
		}{
			"sandboxes": {3, func(s *Store, id string) error {
				b := Sandbox{ID: id, Team: "a", State: Running}
				if err := s.Reserve(ctx, b); err != nil {
					return err
				}
				return errors.Join(s.AddSandbox(ctx, b), s.Unreserve(ctx, id))
			}},
			"snapshots": {3, func(s *Store, id string) error { return s.AddSnapshot(ctx, Snapshot{ID: id, Team: "a"}) }},
			"volumes":   {3, func(s *Store, id string) error { return s.AddVolume(ctx, Volume{ID: id, Team: "a", Name: id}, 1000) }},
			"templates": {3, func(s *Store, id string) error {
				return of(s.EnsureTemplate(ctx, Template{ID: id, Team: "a", Name: id})).err
			}},
			"builds": {3, func(s *Store, id string) error {
				b := Build{ID: id, Team: "a", Template: "t"}
				return errors.Join(s.AddBuild(ctx, b), s.StartBuild(ctx, b))
			}},
			"a team's name":   {1, func(s *Store, _ string) error { return s.AddTeam(ctx, Team{Name: "b"}) }},
			"a secret's name": {1, func(s *Store, id string) error { return s.PutSecret(ctx, Secret{ID: id, Version: 1}) }},
			"a revision":      {1, func(s *Store, id string) error { return s.PutBaseline(ctx, Baseline{Encoded: id}) }},
		} {
			if got := f.race(t, 16, func(s *Store, i int) error { return c.call(s, fmt.Sprint(i)) }); got != c.want {
				t.Errorf("%s: %d succeeded", name, got)
			}
		}
	})
}

func TestRacingChangesAreAllKept(t *testing.T) {
	racing(t, func(t *testing.T, f fronts) {
		ctx, settings := t.Context(), make([]string, 16)
		f.race(t, 16, func(s *Store, i int) (err error) {
			settings[i], err = s.Setting(ctx, "name", fmt.Sprint(i))
			return errors.Join(err, of(s.NextEpoch(ctx, "node")).err, s.ChangeTeam(ctx, "default", func(team *Team) { team.Quotas[CPUs]++ }))
		})
		of(f[0].NextEpoch(ctx, "node")).is(t, 17)
		if team := of(f[0].Team(ctx, "default")).must(t); team.Quotas[CPUs] != 16 || len(slices.Compact(settings)) != 1 {
			t.Errorf("got %v and %q", team, settings)
		}
	})
}

func TestUseInOppositeOrdersDoesNotDeadlock(t *testing.T) {
	racing(t, func(t *testing.T, f fronts) {
		f.race(t, 4, func(s *Store, i int) error {
			var all []UseBy
			for principal := range 50 {
				all = append(all, UseBy{"a", fmt.Sprint(principal), start, Use{EgressBytes: 1}})
			}
			if i%2 == 1 {
				slices.Reverse(all)
			}
			return s.AddUse(t.Context(), all)
		})
		of(f[0].Uses(t.Context(), UseQuery{To: start.Add(time.Hour), Limit: 1})).is(t, []UseBy{{"a", "", time.UnixMilli(0).UTC(), Use{EgressBytes: 200}}})
	})
}

func TestNoKeyOutlivesItsTeam(t *testing.T) {
	racing(t, func(t *testing.T, f fronts) {
		for round := range rounds {
			ctx, team := t.Context(), fmt.Sprint(round)
			must(t, f[0].AddTeam(ctx, Team{Name: team}))
			f.race(t, 6, func(s *Store, i int) error {
				if i == 3 {
					return s.RemoveTeam(ctx, team)
				}
				return s.PutKey(ctx, Key{ID: fmt.Sprint(team, "-", i%2), Team: team, Hash: fmt.Sprint(team, "-", i)})
			})
			of(f[0].Keys(ctx, team)).is(t, nil)
		}
	})
}

func TestRacingSignInsLeaveTheNewestFew(t *testing.T) {
	racing(t, func(t *testing.T, f fronts) {
		for round := range rounds {
			ctx, team := t.Context(), fmt.Sprint(round)
			f.race(t, 8, func(s *Store, i int) error {
				id := fmt.Sprint(team, "-", i)
				return of(s.AddSession(ctx, Session{ID: id, Hash: id, Team: team, CreatedAt: start, ExpiresAt: start.Add(time.Hour)}, 2)).err
			})
			if left := of(f[0].Sessions(ctx, team)).must(t); len(left) != 2 {
				t.Fatalf("%d are left", len(left))
			}
		}
	})
}

func TestOfBuildsThatRaceForTagsOneHasThemAndAResult(t *testing.T) {
	racing(t, func(t *testing.T, f fronts) {
		ctx := t.Context()
		of(f[0].EnsureTemplate(ctx, Template{ID: "t"})).must(t)
		for round := range rounds {
			builds := []Build{running(t, f[0], "t", fmt.Sprint(round, "a"), "x", "y"), running(t, f[0], "t", fmt.Sprint(round, "b"), "y", "x")}
			f.race(t, 3, func(s *Store, i int) error {
				if i == 2 {
					return of(s.ForgetOldBuilds(ctx, "t")).err
				}
				return s.FinishBuild(ctx, builds[i])
			})
			winner := of(f[0].TaggedBuild(ctx, "t", "x")).must(t)
			of(f[0].TaggedBuild(ctx, "t", "y")).is(t, winner)
			of(f[0].BuildResults(ctx)).is(t, []string{winner.Result})
		}
	})
}

func TestNoBuildOrTagOutlivesItsTemplate(t *testing.T) {
	racing(t, func(t *testing.T, f fronts) {
		for round := range rounds {
			ctx, id := t.Context(), fmt.Sprint(round)
			of(f[0].EnsureTemplate(ctx, Template{ID: id})).must(t)
			b := running(t, f[0], id, id, "latest")
			f.race(t, 6, func(s *Store, i int) error {
				switch i {
				case 0:
					return s.FinishBuild(ctx, b)
				case 1:
					return s.DeleteTemplate(ctx, id)
				}
				return s.AddBuild(ctx, Build{ID: fmt.Sprint(id, "-", i), Template: id})
			})
			of(f[0].Builds(ctx, id)).is(t, nil)
			of(f[0].Tags(ctx, id)).is(t, nil)
		}
	})
}

func TestARateHoldsAcrossFronts(t *testing.T) {
	ctx, f := t.Context(), twoFronts(t)
	// Two a minute, so that none comes back while the test runs.
	taken := func(role string, perMinute float64, want int) {
		t.Helper()
		got := f.race(t, 16, func(s *Store, _ int) error {
			wait, err := s.Take(ctx, "a", RequestsPerMinute, role, perMinute)
			if err == nil && wait != 0 {
				return &QuotaError{}
			}
			return err
		})
		if got != want {
			t.Errorf("%d were taken, want %d", got, want)
		}
	}
	pass := func(interval string) {
		of(f[0].DB().Exec(`UPDATE rates SET counted_at = counted_at - CAST($1 AS INTERVAL)`, interval)).must(t)
	}
	taken("agent", 2, 2)
	taken("admin", 2, 2)
	pass("40 seconds")
	taken("agent", 2, 1)
	if wait := of(f[1].Take(ctx, "a", RequestsPerMinute, "agent", 2)).must(t); wait <= 10*time.Second || wait > 20*time.Second {
		t.Errorf("the wait is %v, for two thirds of a token", wait)
	}
	pass("1 day")
	taken("agent", 2, 2)
	pass("-1 day")
	taken("agent", 2, 0)
	taken("agent", 3, 3)
}
