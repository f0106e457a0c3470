package control

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func withTeam(t *testing.T, team store.Team) *Control {
	t.Helper()
	records, err := store.Open(t.Context(), "")
	testmain.Must(t, err)
	t.Cleanup(func() { records.Close() })
	testmain.Must(t, records.AddTeam(t.Context(), team))
	c := &Control{store: records, records: records, secrets: func() (*store.Store, error) { return records, nil }}
	c.teams.forget()
	return c
}

func TestASessionLastsUntilItsLatestExpiryOrItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := withTeam(t, store.Team{Name: "data", Profiles: []string{"a", "b"}})
		signIn := func(team, session string) (Principal, error) {
			return c.AuthenticatePerson(t.Context(), Person{
				Team: team, Name: "ann@example.com", Role: Admin, Profiles: []string{"b", "c"}, Session: session, ExpiresAt: time.Now().Add(time.Hour),
			})
		}
		renewed, err := signIn("data", "renewed")
		testmain.Must(t, err)
		if renewed.IsOperator() || !slices.Equal(renewed.Profiles, []string{"b"}) {
			t.Errorf("got %+v", renewed)
		}
		lapsed, _ := signIn("data", "lapsed")
		time.Sleep(50 * time.Minute)
		_, err = signIn("data", "renewed")
		testmain.Must(t, err)
		time.Sleep(50 * time.Minute)
		if lapsed.Until().Err() == nil || renewed.Until().Err() != nil {
			t.Errorf("got %v and %v", lapsed.Until().Err(), renewed.Until().Err())
		}

		c.EndSession("renewed")
		_, again := signIn("data", "renewed")
		_, tokens := c.lasting(t.Context(), renewed.Credential)
		_, unknown := signIn("nobody", "other")
		for i, err := range []error{again, tokens, unknown} {
			if !fault.Is(err, fault.Unauthenticated) {
				t.Errorf("case %d gave %v", i, err)
			}
		}
	})
}

func TestARateAdmitsOneMoreAfterTheWaitThatItNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := withTeam(t, store.Team{Name: "data", Quotas: store.Amounts{store.RequestsPerMinute: 7}})
		by, admitted := Principal{Team: "data", Role: Agent, Credential: "key"}, 0
		for began := time.Now(); time.Since(began) < 10*time.Minute; admitted++ {
			if refusal, refused := fault.As(c.Throttle(t.Context(), by)); refused {
				time.Sleep(refusal.RetryAfter)
				testmain.Must(t, c.Throttle(t.Context(), by))
			}
		}
		if admitted < 76 || admitted > 78 {
			t.Errorf("a full bucket and ten minutes admitted %d", admitted)
		}
	})
}

func TestUsageByMonthIsCutToThePeriodAskedFor(t *testing.T) {
	c := withTeam(t, store.Team{Name: "data"})
	at := func(month time.Month, day, hour int) time.Time {
		return time.Date(2024, month, day, hour, 0, 0, 0, time.UTC)
	}
	for i, when := range []time.Time{at(1, 15, 9), at(1, 15, 10), at(1, 31, 23), at(2, 1, 0), at(2, 29, 23), at(3, 2, 5), at(3, 2, 6)} {
		testmain.Must(t, c.store.AddUse(t.Context(), []store.UseBy{{Team: "data", At: when, Use: store.Use{EgressBytes: 1 << i}}}))
	}
	got, err := c.TeamUsage(t.Context(), BuiltIn[AdminKey], UsageQuery{From: at(1, 15, 10).Add(time.Minute), To: at(3, 2, 5).Add(time.Minute), Per: "month"})
	row := func(from, to time.Time, bytes int64) TeamUsage {
		return TeamUsage{Team: "data", From: from, To: to, Use: store.Use{EgressBytes: bytes}}
	}
	want := []TeamUsage{row(at(1, 15, 10), at(2, 1, 0), 2+4), row(at(2, 1, 0), at(3, 1, 0), 8+16), row(at(3, 1, 0), at(3, 2, 6), 32)}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}
