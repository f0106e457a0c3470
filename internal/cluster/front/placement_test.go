package front

import (
	"errors"
	"slices"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
)

var need = control.Need{Template: "base", Profile: "standard", Tier: "gvisor"}

// offering is a status with so much room, and so many machines waiting. Below zero, it has no pool.
func offering(room, waiting int, features ...string) link.Status {
	load := control.Load{Stats: node.Stats{Capacity: 10, Ready: true}, Room: room}
	load.Capabilities.Tiers = map[string]node.TierCapabilities{need.Tier: {CPUFeatures: features}}
	if waiting >= 0 {
		load.Pools = []node.PoolStatus{{Template: need.Template, Profile: need.Profile, Tier: need.Tier, Ready: waiting}}
	}
	return link.Status{Taking: true, Load: load}
}

// frontOf has workers whose epochs count from zero.
func frontOf(statuses ...link.Status) *Front {
	f := &Front{roster: roster{workers: map[int64]*Worker{}}}
	for epoch, status := range statuses {
		f.learn(store.Worker{Epoch: int64(epoch)}).noteStatus(status)
	}
	return f
}

func TestPlacement(t *testing.T) {
	fresh, draining := want{Need: need}, offering(9, 9)
	draining.Taking = false
	saved := &node.Needs{Tier: need.Tier, CPUFeatures: []string{"avx2", "sse4"}}
	cpus := []link.Status{offering(9, 9, "sse4"), offering(0, -1, "avx2", "avx512", "sse4")}
	for name, c := range map[string]struct {
		workers []link.Status
		wanted  want
		// chosen has the worker of each of some sandboxes, with no poll between them.
		chosen  []int64
		refusal error
	}{
		"room before warmth":                 {[]link.Status{offering(0, 9), offering(1, -1)}, fresh, []int64{1}, nil},
		"a waiting machine, until it's gone": {[]link.Status{offering(9, 0), offering(3, 2)}, fresh, []int64{1, 1, 0}, nil},
		"a prepared template, until full":    {[]link.Status{offering(9, -1), offering(2, 0)}, fresh, []int64{1, 1, 0}, nil},
		"the least full when all are":        {[]link.Status{offering(-3, 0), offering(0, 0)}, fresh, []int64{1, 1, 1}, nil},
		"not one that drains":                {[]link.Status{draining, offering(0, -1)}, fresh, []int64{1}, nil},
		"none that takes any":                {[]link.Status{draining}, fresh, nil, errNoWorker},
		"the CPU's features before all":      {cpus, want{saved: saved}, []int64{1}, nil},
		"any CPU for its files alone":        {cpus, want{saved: saved, anyMemory: true}, []int64{0}, nil},
		"none with those features":           {cpus[:1], want{saved: saved}, nil, errNoMatch},
		"none with that tier":                {cpus, want{saved: &node.Needs{Tier: "microvm"}, anyMemory: true}, nil, errNoMatch},
	} {
		f := frontOf(c.workers...)
		var chosen []int64
		for range max(len(c.chosen), 1) {
			if w, err := f.place(c.wanted); err == nil {
				chosen = append(chosen, w.Epoch)
			} else if !errors.Is(err, c.refusal) {
				t.Errorf("%s: %v", name, err)
			}
		}
		if !slices.Equal(chosen, c.chosen) {
			t.Errorf("%s: it chose %v", name, chosen)
		}
	}
}

func TestABurstSpreadsOverTheWorkersThatAnswer(t *testing.T) {
	f, counts := frontOf(offering(9, 0), offering(9, 0), offering(9, 0)), make([]int, 3)
	f.Workers()[1].shun()
	for range 8 {
		w, err := f.place(want{Need: need})
		must(t, err)
		counts[w.Epoch]++
	}
	if !slices.Equal(counts, []int{4, 0, 4}) {
		t.Errorf("they have %v", counts)
	}
}
