package alert

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const day = 24 * time.Hour

// apply stores the baseline and reads it back, as each use does.
func apply(b *Baseline, s *Settings, at time.Duration, action string, details Details) []Alert {
	var use Use
	use.Add(s, action, details)
	alerts := b.Apply(Drift{}, s, epoch.Add(at), use)
	encoded, _ := json.Marshal(b)
	*b = *NewBaseline(time.Time{})
	_ = json.Unmarshal(encoded, b)
	return alerts
}

func TestAnEndpointIsNewOnceUnlessItStopsTheSandbox(t *testing.T) {
	b, recording := NewBaseline(epoch), &Settings{ExpectedEndpoints: hosts(t, "*.cdn.test")}
	killing := &Settings{Actions: map[Kind]Action{NewEndpoint: Kill}}
	for i, step := range []struct {
		settings   *Settings
		at         time.Duration
		host, rule string
		port       uint16
		want       int
	}{
		{recording, time.Hour, "a.test", "", 443, 0}, {recording, 2 * day, "a.test", "", 443, 0}, {recording, 2 * day, "a.test", "", 22, 1},
		{recording, 2 * day, "a.test", "", 22, 0}, {recording, 2 * day, "x.cdn.test", "", 443, 0}, {recording, 2 * day, "mirror.test", "packages (pip)", 443, 0},
		{killing, 3 * day, "b.test", "", 443, 1}, {killing, 3 * day, "b.test", "", 443, 1}, {killing, 3 * day, "a.test", "", 443, 0},
	} {
		if got := apply(b, step.settings, step.at, "egress.connect", Details{"host": step.host, "port": step.port, "rule": step.rule}); len(got) != step.want {
			t.Errorf("step %d raises %v", i, got)
		}
	}
}

func TestABaselineForgetsTheEndpointUsedLongestAgo(t *testing.T) {
	b := NewBaseline(epoch)
	for i := range 2 * MaxEndpoints {
		b.Apply(Drift{}, new(Settings), epoch.Add(time.Duration(i)*time.Second), Use{Endpoints: map[string]string{"daily": "", fmt.Sprint(i): ""}})
	}
	_, daily := b.Endpoints["daily"]
	if _, first := b.Endpoints["0"]; first || !daily || len(b.Endpoints) != MaxEndpoints {
		t.Errorf("it has %d, the first %v, the daily one %v", len(b.Endpoints), first, daily)
	}
}

func TestGrowthIsFlaggedHoweverSlowAndHoweverSplit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const usual = 100 << 20
		b, s := NewBaseline(epoch), new(Settings)
		rate, pieces := rapid.Float64Range(1.01, 1.5).Draw(t, "growth each day"), rapid.Int64Range(1, 4).Draw(t, "sandboxes")
		apply(b, s, 0, "egress.close", Details{"sent": int64(usual)})
		for at, amount := day, float64(usual); ; at, amount = at+day, amount*rate {
			var raised []Alert
			piece := int64(amount) / pieces
			for range pieces {
				raised = append(raised, apply(b, s, at, "egress.close", Details{"sent": piece})...)
			}
			if grown := piece*pieces > defaultFactor*usual; grown != (len(raised) == 1) {
				t.Fatalf("%d bytes raise %v", piece*pieces, raised)
			} else if grown {
				return
			}
		}
	})
}

func TestRequestsForPermissionAreFlaggedAgainWhenTheyDouble(t *testing.T) {
	b := NewBaseline(epoch)
	var at []int
	for i := 1; i <= 50; i++ {
		if raised := apply(b, new(Settings), 2*day, "approval.request", nil); len(raised) == 1 && raised[0].Kind == GrowingPermissions {
			at = append(at, i)
		}
	}
	if fmt.Sprint(at) != "[11 22 44]" {
		t.Errorf("flagged at %v", at)
	}
}
