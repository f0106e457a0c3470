package control

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caisson-sandbox/caisson/internal/store"
)

// countedFronts counts what a worker asks of them.
type countedFronts struct {
	Fronts
	teams, secrets int
	partial        bool
}

func (f *countedFronts) Team(context.Context, string) (store.Team, error) {
	f.teams++
	return store.Team{}, nil
}

func (f *countedFronts) SecretsSince(context.Context, string, store.SecretsVersion) (store.SecretsVersion, []store.Secret, error) {
	f.secrets++
	return store.SecretsVersion{Partial: f.partial}, nil, nil
}

func TestAWorkerAsksAgainUnlessNothingHasChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fronts := new(countedFronts)
		c := &Control{records: fronts, worker: &asWorker{Worker: Worker{Fronts: fronts}}}
		c.guards.mayHaveSecrets = func() bool { return true }
		for _, step := range []struct {
			name           string
			after          time.Duration
			told           Changes
			partial        bool
			teams, secrets int
		}{
			{name: "at first", told: Changes{Count: 5}, teams: 1, secrets: 1},
			{name: "the same count", after: 10 * time.Second, told: Changes{Count: 5}},
			{name: "another count", after: time.Millisecond, told: Changes{Count: 6}, teams: 1, secrets: 1},
			{name: "a front that is behind", told: Changes{5, time.Millisecond}},
			{name: "a count that is old", after: 10 * time.Second, told: Changes{6, time.Second}, teams: 1, secrets: 1},
			{name: "no count", after: time.Second, teams: 1, secrets: 1},
			{name: "a restored database", told: Changes{Count: 2}, teams: 1, secrets: 1},
			{name: "a long time", after: longestUnchanged, told: Changes{Count: 2}, partial: true, teams: 1, secrets: 1},
			{name: "only some of the secrets", after: time.Second, told: Changes{Count: 2}, secrets: 1},
		} {
			time.Sleep(step.after)
			*fronts = countedFronts{partial: step.partial}
			c.NoteChanges(step.told)
			_, noTeam := c.team(t.Context(), "a")
			if _, _, err := c.guardFor("a", scrubbed); err != nil || noTeam != nil {
				t.Fatal(err, noTeam)
			}
			if fronts.teams != step.teams || fronts.secrets != step.secrets {
				t.Errorf("%s: it asked %d times for the team and %d for the secrets", step.name, fronts.teams, fronts.secrets)
			}
		}
	})
}
