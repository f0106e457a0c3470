package node

import (
	"cmp"
	"slices"
	"time"
)

const (
	// maxPool bounds a pool that follows demand.
	maxPool = 32
	// poolShare is how many times the pools' memory the host must have free, counting theirs.
	poolShare = 4
	// demandHalfLife is how long a burst that does not come again keeps its pool at size.
	demandHalfLife = 5 * time.Minute
	// unknownCost stands for the memory of a machine that no cgroup has measured.
	unknownCost = 128 << 20
)

// demand is how far callers have got ahead of a pool's refills, which is the size that would have served them all.
type demand struct {
	ahead, peak int
	peakAt      time.Time
}

func (d *demand) take(now time.Time) {
	if d.ahead = min(d.ahead+1, maxPool); d.ahead >= d.recent(now) {
		d.peak, d.peakAt = d.ahead, now
	}
}

func (d *demand) refilled(full bool) {
	if d.ahead = max(d.ahead-1, 0); full {
		d.ahead = 0
	}
}

func (d *demand) recent(now time.Time) int {
	return d.peak >> max(now.Sub(d.peakAt)/demandHalfLife, 0)
}

// claim is a pool's on the host's memory.
type claim struct {
	wanted int
	cost   int64
}

// shareOut gives each claim one machine, and then a further one in turn for as long as the budget lasts.
func shareOut(claims []claim, budget int64) []int {
	sizes := make([]int, len(claims))
	for round, grew := 0, true; grew; round++ {
		grew = false
		for i, c := range claims {
			if sizes[i] < c.wanted && (round == 0 || c.cost <= budget) {
				sizes[i], budget, grew = sizes[i]+1, budget-c.cost, true
			}
		}
	}
	return sizes
}

// resizePoolsLocked does nothing where the operator has fixed their size.
func (n *Node) resizePoolsLocked() {
	if !n.config.PoolsFollowDemand {
		return
	}
	var pools []*pool
	for _, p := range n.pools {
		if !n.Abilities(p.profile.Tier).Remote { // its memory is another host's
			pools = append(pools, p)
		}
	}
	// In a fixed order, or the last machine that fits would pass from one to another.
	slices.SortFunc(pools, func(a, b *pool) int { return a.madeAt.Compare(b.madeAt) })
	claims, free := make([]claim, len(pools)), n.memory.available()
	for i, p := range pools {
		claims[i] = claim{max(p.demand.recent(time.Now()), n.config.PoolSize), cmp.Or(p.cost, unknownCost)}
		free += int64(len(p.ready)) * claims[i].cost
	}
	for i, size := range shareOut(claims, free/poolShare) {
		pools[i].size = size
	}
}

// trimLocked takes out the machines that a pool has too many, for the caller to end.
func (p *pool) trimLocked() (surplus []*machine) {
	if len(p.ready) > p.size+p.size/8 { // free memory wavers
		surplus, p.ready = slices.Clone(p.ready[p.size:]), slices.Delete(p.ready, p.size, len(p.ready))
	}
	return surplus
}
