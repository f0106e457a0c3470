package store

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

// The model is each sandbox's state, from which it adds up what a reservation must be refused for.
func TestAReservationIsRefusedExactlyWhenItWouldPassAQuota(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx, teams := t.Context(), 0
		rapid.Check(t, func(t *rapid.T) {
			teams++
			team := Team{Name: fmt.Sprint("team", teams), Quotas: Amounts{RunningSandboxes: 3, KeptSandboxes: 4, CPUs: 0.6}}
			must(t, s.AddTeam(ctx, team))
			type modelled struct {
				Sandbox
				reserved bool
			}
			boxes := make([]modelled, 6)
			for range 30 {
				i := rapid.IntRange(0, len(boxes)-1).Draw(t, "sandbox")
				switch b := &boxes[i]; {
				case b.reserved: // it starts, or fails to
					if rapid.Bool().Draw(t, "starts") {
						write := s.AddSandbox
						if b.State == Paused {
							write = s.SetState
						}
						b.State = Running
						must(t, write(ctx, b.Sandbox))
					}
					b.reserved = false
					must(t, s.Unreserve(ctx, b.ID))
				case b.State == Running && rapid.Bool().Draw(t, "pauses"):
					b.State = Paused
					must(t, s.SetState(ctx, b.Sandbox))
				case b.State == Running:
					b.State = Ended
					must(t, s.EndSandbox(ctx, b.ID, 0, start, "killed"))
				case b.State != Ended:
					tenths := rapid.IntRange(1, 4).Draw(t, "tenths of a CPU")
					b.ID, b.Team, b.Profile.Limits = fmt.Sprint(team.Name, "-", i), team.Name, policy.Limits{CPUs: float64(tenths) / 10}
					running, kept := 1, 1
					for j, other := range boxes {
						if runs := other.reserved || other.State == Running; runs {
							running, kept, tenths = running+1, kept+1, tenths+int(other.Profile.Limits.CPUs*10+0.5)
						} else if other.State == Paused && j != i {
							kept++
						}
					}
					err := s.Reserve(ctx, b.Sandbox)
					_, refused := errors.AsType[*QuotaError](err)
					if b.reserved = err == nil; refused == b.reserved || refused != (running > 3 || kept > 4 || tenths > 6) {
						t.Fatalf("with %d running, %d kept and %d tenths: %v", running, kept, tenths, err)
					}
				}
			}
		})
	})
}

func TestATeamPastALoweredQuotaCanStillShrink(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		v := Volume{ID: "v", Team: "default", Name: "v", Quota: policy.Quota{Size: 100}}
		must(t, s.AddVolume(ctx, v, 9))
		must(t, s.ChangeTeam(ctx, "default", func(team *Team) { team.Quotas[VolumeBytes] = 10 }))
		smaller, larger := v, v
		smaller.Quota.Size, larger.Quota.Size = 50, 51
		must(t, s.SetVolumeLimits(ctx, v, smaller))
		over, _ := errors.AsType[*QuotaError](s.SetVolumeLimits(ctx, smaller, larger))
		if want := (QuotaError{"default", VolumeBytes, 10, 50, 1}); over == nil || *over != want {
			t.Errorf("got %v", over)
		}
	})
}

func TestACrashLeavesNoReservation(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		must(t, errors.Join(s.Reserve(ctx, Sandbox{ID: "a", Team: "default", Node: "crashed"}), s.Reserve(ctx, Sandbox{ID: "b", Team: "default", Node: "other"})))
		must(t, s.Recount(ctx, "crashed", nil))
		if used, err := s.Used(ctx, "default"); err != nil || used[RunningSandboxes] != 1 {
			t.Errorf("got %v, %v", used, err)
		}
	})
}

func TestUseOutlastsItsSandboxesRecordsAndItsTeam(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		must(t, s.AddTeam(ctx, Team{Name: "a"}))
		add(t, s, "box", "a", "node", 1)
		day := start.UTC().Truncate(24 * time.Hour)
		next := day.Add(24 * time.Hour)
		one := func(team, principal string, at time.Time, count int64) UseBy {
			return UseBy{team, principal, at, Use{float64(count), float64(2 * count), float64(3 * count), float64(4 * count), 5 * count}}
		}
		must(t, s.AddUse(ctx, []UseBy{
			one("a", "x", day, 1), one("a", "x", day.Add(time.Minute), 2), one("a", "y", next.Add(-time.Second), 4), one("a", "x", next, 8), one("b", "x", day, 16),
		}))
		must(t, errors.Join(s.EndSandbox(ctx, "box", 1, start, "killed"), s.ForgetSandboxes(ctx, next), s.RemoveTeam(ctx, "a")))

		later, all := next.Add(time.Hour), time.UnixMilli(0).UTC()
		for _, c := range []struct {
			query UseQuery
			want  []UseBy
		}{
			{UseQuery{To: later}, []UseBy{one("a", "", all, 15), one("b", "", all, 16)}},
			{UseQuery{Team: "a", To: later, Span: 24 * time.Hour}, []UseBy{one("a", "", day, 7), one("a", "", next, 8)}},
			{UseQuery{Team: "a", From: day, To: next, ByPrincipal: true}, []UseBy{one("a", "x", all, 3), one("a", "y", all, 4)}},
		} {
			c.query.Limit = 10
			if got, err := s.Uses(ctx, c.query); err != nil || !slices.Equal(got, c.want) {
				t.Errorf("%+v gave %v, %v", c.query, got, err)
			}
		}
	})
}

func BenchmarkStartWithinQuotas(b *testing.B) {
	for _, running := range []int{0, 1000} {
		b.Run(fmt.Sprint(running, " running"), func(b *testing.B) {
			ctx := b.Context()
			s, err := Open(ctx, b.TempDir()+"/state.db")
			must(b, err)
			defer s.Close()
			must(b, s.AddTeam(ctx, Team{Name: "a", Quotas: Amounts{RunningSandboxes: 1e6, CPUs: 1e6, MemoryBytes: 1e15}}))
			box := Sandbox{Team: "a", State: Running, Profile: policy.Profile{Limits: policy.Limits{CPUs: 2, Memory: policy.GiB}}}
			for i := range running {
				box.ID = fmt.Sprint(i)
				must(b, s.AddSandbox(ctx, box))
			}
			for box.ID = "new"; b.Loop(); {
				must(b, errors.Join(s.Reserve(ctx, box), s.Unreserve(ctx, box.ID)))
			}
		})
	}
}
