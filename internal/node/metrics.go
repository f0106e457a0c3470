package node

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	sampleEvery     = 5 * time.Second
	idleSampleEvery = time.Minute
	// idleCPU is how much CPU time may pass before anything else is worth measuring again.
	idleCPU = 50 * time.Millisecond
	// shortestAverage keeps a moment's burst from passing for the load. Within it, the last figure stands.
	shortestAverage = 500 * time.Millisecond
	// maxSamples bounds a history. When it is full, its older half is thinned.
	maxSamples = 360
	// guestPatience bounds the wait for a guest's figures. The last ones then stand.
	guestPatience = time.Second
	maxSampling   = 16
)

// Sample is what a sandbox used at one time.
type Sample struct {
	Unix int64
	// CPUs is how many were at work, on average, over the last few seconds.
	CPUs float64
	// Disk is the guest's own word, within its limit. So are the others on a host without cgroups.
	Memory, Cache, Disk int64
}

// Meter keeps each sandbox's samples, in memory. It wakes no sandbox, and keeps none awake.
type Meter struct {
	node *Node

	mu        sync.Mutex // guards histories
	histories map[string]*history
}

type history struct {
	mu      sync.Mutex // guards the fields below
	samples []Sample
	// It was last looked at on that machine at that time, when it had used that much CPU.
	machine string
	at      time.Time
	cpu     time.Duration
	// cpuAsked is what it had used when its guest was last asked.
	cpuAsked time.Duration
}

// StartMeter samples until the node closes. A history is kept while exists says so.
func (n *Node) StartMeter(exists func(id string) bool) *Meter {
	meter := &Meter{node: n, histories: map[string]*history{}}
	n.work.Go(func() {
		for ticks := time.Tick(sampleEvery); ; {
			select {
			case <-n.closing.Done():
				return
			case <-ticks:
				meter.sampleAll()
			}
			meter.mu.Lock()
			maps.DeleteFunc(meter.histories, func(id string, _ *history) bool { return !exists(id) })
			meter.mu.Unlock()
		}
	})
	return meter
}

func (t *Meter) historyOf(id string) *history {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.histories[id] == nil {
		t.histories[id] = new(history)
	}
	return t.histories[id]
}

func (t *Meter) sampleAll() {
	awake := t.node.awake()
	atMost(maxSampling, slices.Collect(maps.Keys(awake)), func(id string) { t.historyOf(id).sample(t.node.closing, awake[id], false) })
}

// Samples returns the histories of some sandboxes, oldest first. Those that are awake are measured first.
func (t *Meter) Samples(ctx context.Context, ids ...string) [][]Sample {
	awake, all := t.node.awake(), make([][]Sample, len(ids))
	var sampling sync.WaitGroup
	for i, id := range ids {
		sampling.Go(func() {
			h := t.historyOf(id)
			if m := awake[id]; m != nil {
				h.sample(ctx, m, true)
			}
			h.mu.Lock()
			defer h.mu.Unlock()
			all[i] = slices.Clone(h.samples)
		})
	}
	sampling.Wait()
	return all
}

// History returns a sandbox's samples since a time, and the one before them. It measures nothing.
func (t *Meter) History(id string, since time.Time) []Sample {
	h := t.historyOf(id)
	h.mu.Lock()
	defer h.mu.Unlock()
	first, _ := slices.BinarySearchFunc(h.samples, since.Unix(), func(s Sample, unix int64) int { return int(s.Unix - unix) })
	return slices.Clone(h.samples[max(first-1, 0):])
}

// sample costs an idle sandbox one read of a cgroup's file, unless a reader waits.
func (h *history) sample(ctx context.Context, m *machine, forReader bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	group, limits, now := m.place.Cgroup, m.spec.Profile.Limits, time.Now()
	known, byHost := h.machine == m.place.ID, group.Has(cgroup.CPUAcct) && group.Has(cgroup.Memory) && !m.driver.Abilities().Remote
	// Without cgroups, only the guest could say that it is idle.
	if !byHost && !forReader {
		return
	}
	next, cpu := Sample{}, h.cpu
	if len(h.samples) > 0 {
		next = h.samples[len(h.samples)-1]
	}
	if next.Unix == now.Unix() {
		return // clients tell samples apart by the second
	}
	ask := forReader || !known
	if byHost {
		var err error
		if cpu, err = group.CPUTime(); err != nil {
			return // the cgroup has gone with the machine
		}
		idle := cpu-h.cpu < idleCPU
		wasIdle := next.CPUs < float64(idleCPU)/float64(sampleEvery)
		if !ask && idle && wasIdle && now.Unix()-next.Unix < int64(idleSampleEvery.Seconds()) {
			h.at, h.cpu = now, cpu // so that the next burst is not spread over the calm before it
			return
		}
		if next.Memory, next.Cache, err = memoryOf(group); err != nil {
			return
		}
		ask = ask || cpu-h.cpuAsked >= idleCPU
	}
	if ask {
		ctx, cancel := context.WithTimeout(ctx, guestPatience)
		defer cancel()
		var said wire.Resources
		if m.session.Do(ctx, wire.Call{Request: wire.Request{Resources: &struct{}{}}, Reply: &said}) == nil {
			next.Disk, h.cpuAsked = min(max(said.DiskUsed, 0), int64(limits.Disk)), cpu
			if !byHost {
				next.Memory, cpu = min(max(said.MemoryUsed, 0), int64(limits.Memory)), said.CPUTime
			}
		} else if !byHost {
			return
		}
	}
	next.Unix = now.Unix()
	switch elapsed := now.Sub(h.at); {
	case !known:
		next.CPUs, h.machine, h.at, h.cpu = 0, m.place.ID, now, cpu
	case elapsed >= shortestAverage:
		next.CPUs = min(max(float64(cpu-h.cpu)/float64(elapsed), 0), limits.CPUs)
		h.at, h.cpu = now, cpu
	}
	h.samples = append(thin(h.samples), next)
}

func memoryOf(group *cgroup.Group) (used, cache int64, err error) {
	charged, err := group.MemoryCharged()
	if err == nil {
		used, err = group.MemoryInUse()
	}
	return used, max(charged-used, 0), err
}

// thin makes room in a full history, by dropping every other sample of its older half.
func thin(samples []Sample) []Sample {
	if len(samples) < maxSamples {
		return samples
	}
	kept := samples[:0]
	for i, sample := range samples {
		if i%2 == 0 || i >= maxSamples/2 {
			kept = append(kept, sample)
		}
	}
	return kept
}
