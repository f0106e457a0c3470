package node

import (
	"time"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// fastestGrowth is more bytes a second than a guest can touch. The watch
	// sleeps for as long as the threshold is out of reach at that rate.
	fastestGrowth = 4 << 30
	shortestWatch = 2 * time.Millisecond
	// releaseTime is how long a victim's memory may take to come back.
	releaseTime = time.Second
)

// memoryThreshold is where a process is killed. At the limit itself the host's
// kernel kills the whole sandbox, so the gap is the time that there is to act.
func memoryThreshold(limit policy.Size) int64 {
	return int64(limit - max(limit/10, min(32*policy.MiB, limit/4)))
}

// memoryInUse may count the page cache too, while the sum is below enough.
func memoryInUse(group *cgroup.Group, enough int64) (int64, error) {
	if charged, err := group.MemoryCharged(); err != nil || charged < enough {
		return charged, err
	}
	return group.MemoryInUse()
}

// watchMemory stands in for the OOM killer that the guest's kernel lacks.
func (m *machine) watchMemory() {
	profile, group := m.spec.Profile, m.place.Cgroup
	threshold := memoryThreshold(profile.Limits.Memory)
	gap := int64(profile.Limits.Memory) - threshold
	hostKernel := m.driver.Abilities().HostKernel
	var lastKill time.Time
	var lowestSinceKill int64

	timer := time.NewTimer(shortestWatch)
	defer timer.Stop()
	for {
		select {
		case <-m.session.Done():
			return
		case <-timer.C:
		}
		used, err := memoryInUse(group, threshold/2)
		if hostKernel && used >= threshold {
			used -= group.UnsortedKernelMemory() // mostly cached names and inodes; the cap holds for the rest
		}
		pause := time.Duration(float64(threshold-used) / fastestGrowth * float64(time.Second))
		switch {
		case err != nil:
			pause = time.Second // the cgroup goes with the machine; else the cap still holds
		case m.saving.Load():
			pause = 10 * shortestWatch // the guest is stopped, and what grows is the runtime
		case hostKernel && profile.OOMKillsSandbox && group.OutOfMemory():
			m.finish(End{Cause: OutOfMemory})
		case used < threshold:
			lastKill = time.Time{}
		case profile.OOMKillsSandbox || !hostKernel && group.OutOfMemory():
			m.finish(End{Cause: OutOfMemory})
		case time.Since(lastKill) > releaseTime || used > lowestSinceKill+gap/2:
			// If the agent cannot help, the cap ends the sandbox.
			_ = m.call(releaseTime, wire.Request{FreeMemory: &struct{}{}}, nil)
			lastKill = time.Now()
			if lowestSinceKill, _ = group.MemoryInUse(); hostKernel {
				lowestSinceKill -= group.UnsortedKernelMemory()
			}
		default:
			lowestSinceKill = min(lowestSinceKill, used)
		}
		timer.Reset(max(pause, shortestWatch))
	}
}

// awaitOOM ends a machine once its own kernel has killed a process.
func (m *machine) awaitOOM() {
	if m.session.Do(m.node.closing, wire.Call{Request: wire.Request{AwaitOOM: &struct{}{}}}) == nil {
		m.finish(End{Cause: OutOfMemory})
	}
}
