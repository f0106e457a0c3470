package store

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store/storetest"
)

func TestAListingHasAllThatMatchInOrder(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		random := rand.New(rand.NewPCG(1, 2))
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		text := func() string { return pick("", "a", "Ab", "a_b", "100%", `a\b`, `"`, "<é>", "x\x00", "TITLE") }
		moment := func() time.Time { return start.Add(time.Duration(random.IntN(6)) * time.Millisecond) }
		var all []Sandbox
		for i := range 60 {
			b := Sandbox{
				ID: fmt.Sprint(pick("s", "S", "s-"), i), Team: pick("a", "a", "b"), Principal: "agent", Template: pick("base", "Other"), StartedAt: moment(),
				Profile: policy.Profile{Name: pick("p", strings.Repeat("p", 60)+"End")}, State: State(pick("running", "paused", "ended")), Metadata: map[string]string{text(): text(), "job": text()},
			}
			must(t, s.AddSandbox(t.Context(), b))
			all = append(all, b)
		}
		compare := func(a, b Sandbox) int { return cmp.Or(a.StartedAt.Compare(b.StartedAt), strings.Compare(a.ID, b.ID)) }
		slices.SortFunc(all, compare)
		for range 300 {
			l := Listing{Team: "a", NewestFirst: random.IntN(2) == 0, State: State(pick("", "running", "paused")), Template: pick("", "", "Other")}
			after := all[random.IntN(len(all))]
			switch random.IntN(4) {
			case 0:
				l.StartedFrom = moment()
			case 1:
				l.After = Position{after.StartedAt, after.ID}
			case 2:
				l.Metadata = map[string]string{pick("job", text()): text()}
			default:
				l.Mentions = strings.ToLower(pick(text(), text(), "end", "other", "s1"))
			}
			hinted := func(b Sandbox) bool {
				for name, value := range l.Metadata {
					found, has := b.Metadata[name]
					return has && found == value
				}
				texts := slices.AppendSeq([]string{b.ID, b.Template, b.Principal, b.Profile.Name}, maps.Values(b.Metadata))
				return strings.Contains(strings.ToLower(strings.Join(texts, "\n")), l.Mentions)
			}
			var got, want []string
			for _, b := range all {
				beyond := l.After.ID == "" || compare(b, after) != 0 && compare(b, after) < 0 == l.NewestFirst
				if b.Team == "a" && b.State != Ended && cmp.Or(l.State, b.State) == b.State && cmp.Or(l.Template, b.Template) == b.Template &&
					!b.StartedAt.Before(l.StartedFrom) && beyond && hinted(b) {
					want = append(want, b.ID)
				}
			}
			if l.NewestFirst {
				slices.Reverse(want)
			}
			for b, err := range s.ListSandboxes(t.Context(), l, 1+random.IntN(3)) {
				if must(t, err); hinted(b) {
					got = append(got, b.ID)
				}
			}
			if !slices.Equal(got, want) {
				t.Fatalf("%+v gave %v, want %v", l, got, want)
			}
		}
		for b, err := range s.ListSandboxes(t.Context(), Listing{Team: "a", Metadata: map[string]string{"job": "a_b"}}, 10) {
			if err != nil || b.Metadata["job"] != "a_b" {
				t.Errorf("a plain hint did not keep out %v: %v", b.Metadata, err)
			}
		}
	})
}

func TestCountsFollowEveryChange(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx, random := t.Context(), rand.New(rand.NewPCG(3, 4))
		rows, reserved := map[string]Sandbox{}, map[string]Sandbox{}
		add(t, s, "another team's", "b", "n", 1)
		for range 300 {
			id := fmt.Sprint("s", random.IntN(20))
			b := Sandbox{ID: id, Team: "a", Epoch: 1, State: []State{Running, Paused}[random.IntN(2)]}
			b.Profile.Limits = policy.Limits{CPUs: float64(1 + random.IntN(4)), Memory: policy.Size(1+random.IntN(8)) * policy.GiB}
			switch _, live := rows[id]; {
			case random.IntN(5) == 0:
				must(t, s.Reserve(ctx, b))
				b.State = Running
				reserved[id] = b
			case random.IntN(3) == 0:
				must(t, s.Unreserve(ctx, id))
				delete(reserved, id)
			case !live:
				must(t, s.ForgetSandboxes(ctx, start.Add(time.Hour)))
				must(t, s.AddSandbox(ctx, b))
				rows[id] = b
			case random.IntN(2) == 0:
				must(t, s.SetState(ctx, b))
				rows[id] = b
			default:
				must(t, s.EndSandbox(ctx, id, 1, start, "killed"))
				delete(rows, id)
			}
			counted, states := maps.Clone(rows), map[State]int{}
			maps.Copy(counted, reserved)
			want := Amounts{RunningSandboxes: 0, KeptSandboxes: float64(len(counted)), CPUs: 0, MemoryBytes: 0}
			for _, b := range counted {
				if b.State == Running {
					want[RunningSandboxes]++
					want[CPUs] += b.Profile.Limits.CPUs
					want[MemoryBytes] += float64(b.Profile.Limits.Memory)
				}
			}
			of(s.measureSandboxes(ctx, s.db, "a")).is(t, want)
			for _, b := range rows {
				states[b.State]++
			}
			if running, paused, err := s.CountSandboxes(ctx, "a"); err != nil || running != states[Running] || paused != states[Paused] {
				t.Fatalf("got %d running, %d paused, %v; want %v", running, paused, err, states)
			}
		}
		if s.postgres { // as before an import
			of(s.db.ExecContext(ctx, `TRUNCATE sandboxes CASCADE`)).must(t)
			of(s.measureSandboxes(ctx, s.db, "b")).is(t, Amounts{RunningSandboxes: 0, KeptSandboxes: 0, CPUs: 0, MemoryBytes: 0})
		}
	})
}

func TestChangesRiseWithTeamsAndSecretsAlone(t *testing.T) {
	ctx, s := t.Context(), connect(t, storetest.Postgres(t))
	must(t, s.AddTeam(ctx, Team{Name: "a", Quotas: Amounts{}}))
	last := of(s.Changes(ctx)).must(t)
	check := func(what string, rises bool, err error) {
		t.Helper()
		must(t, err)
		count := of(s.Changes(ctx)).must(t)
		if count > last != rises {
			t.Errorf("%s took the count from %d to %d", what, last, count)
		}
		last = count
	}
	check("a start", false, s.Reserve(ctx, add(t, s, "s", "a", "n", 1)))
	check("a quota", true, s.ChangeTeam(ctx, "a", func(team *Team) { team.Quotas[CPUs] = 1 }))
	check("a new secret", true, s.PutSecret(ctx, Secret{ID: "x", Team: "a", Name: "x", Version: 1}))
	check("a changed secret", true, s.PutSecret(ctx, Secret{ID: "x", Team: "a", Name: "x", Version: 2}))
	check("a deleted secret", true, s.DeleteSecret(ctx, "x"))
}
