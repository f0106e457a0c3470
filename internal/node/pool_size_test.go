package node

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestDemandIsHowFarCallersGetAhead(t *testing.T) {
	var d demand
	now := time.Now()
	expect := func(when string, want int) {
		t.Helper()
		if got := d.recent(now); got != want {
			t.Fatalf("%s it is %d, not %d", when, got, want)
		}
	}
	for range 100 {
		d.take(now)
		d.refilled(true)
	}
	expect("while refills keep up", 1)
	for range 12 {
		d.take(now)
		d.take(now)
		d.refilled(false)
	}
	expect("with two callers for each refill", 13)
	d.refilled(true)
	now = now.Add(demandHalfLife)
	d.take(now)
	expect("after one half-life", 6)
	now = now.Add(1000 * demandHalfLife)
	expect("long after", 0)
	for range 1000 {
		d.take(now)
	}
	expect("in a flood", maxPool)
}

func TestPoolsShareTheBudget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		claims := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) claim {
			return claim{rapid.IntRange(1, maxPool).Draw(t, "wanted"), rapid.Int64Range(1, 200).Draw(t, "cost")}
		}), 0, 6).Draw(t, "claims")
		left := rapid.Int64Range(0, 5000).Draw(t, "budget")
		sizes := shareOut(claims, left)
		for i, c := range claims {
			left -= int64(sizes[i]) * c.cost
		}
		for i, c := range claims {
			if sizes[i] < 1 || sizes[i] > c.wanted || sizes[i] > 1 && left < 0 || sizes[i] < c.wanted && c.cost <= left {
				t.Fatalf("pool %d of %v, with %d left", i, sizes, left)
			}
			for j, other := range claims {
				if sizes[i] < c.wanted && c.cost <= other.cost && sizes[j] > sizes[i]+1 {
					t.Fatalf("pool %d of %v was served before the cheaper %d", j, sizes, i)
				}
			}
		}
	})
}
