package node

import (
	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/linux"
)

const (
	// memoryPerSandbox sets the default capacity. Most sandboxes stay far below
	// their limit, so the real guard is memoryReserve.
	memoryPerSandbox = 64 << 20
	// memoryReserve is the free memory below which no machine is started.
	memoryReserve = 256 << 20
)

// hostMemory is the machine's, or less if a container or a service is held to less.
type hostMemory struct {
	// ceiling is nil without such a limit.
	ceiling *cgroup.Group
}

func findHostMemory(parent *cgroup.Parent) hostMemory {
	total, _ := meminfo("MemTotal")
	return hostMemory{parent.MemoryCeiling(total)}
}

func meminfo(name string) (int64, bool) { return linux.ProcSize("/proc/meminfo", name) }

// limit is read each time, since a container can be resized.
func (m hostMemory) limit() (int64, bool) {
	if m.ceiling == nil {
		return 0, false
	}
	limit, err := m.ceiling.MemoryLimit()
	return limit, err == nil
}

func (m hostMemory) defaultMaxSandboxes() int {
	total, limited := m.limit()
	if !limited {
		total, _ = meminfo("MemTotal")
	}
	return max(int(total/memoryPerSandbox), 4)
}

// available is what could be used without driving out more than caches.
func (m hostMemory) available() int64 {
	available, _ := meminfo("MemAvailable")
	if limit, limited := m.limit(); limited {
		inUse, _ := m.ceiling.MemoryInUse()
		available = min(available, limit-inUse+m.ceiling.UnsortedKernelMemory())
	}
	return available
}

func (m hostMemory) isLow() bool {
	available, known := meminfo("MemAvailable")
	return known && available < memoryReserve || m.isNearLimit(func(limit int64) int64 { return min(memoryReserve, limit/8) })
}

// isShort comes well before isLow, since hibernating takes some too.
func (m hostMemory) isShort() bool {
	total, _ := meminfo("MemTotal")
	available, known := meminfo("MemAvailable")
	return known && available < max(total/10, 2*memoryReserve) ||
		m.isNearLimit(func(limit int64) int64 { return max(limit/10, min(2*memoryReserve, limit/4)) })
}

func (m hostMemory) isNearLimit(margin func(limit int64) int64) bool {
	limit, limited := m.limit()
	if !limited {
		return false
	}
	most := limit - margin(limit)
	if charged, _ := m.ceiling.MemoryCharged(); charged <= most {
		return false
	}
	// Caches that were taken for use would stop all starts for good, since only use drives them out.
	inUse, _ := m.ceiling.MemoryInUse()
	return inUse-m.ceiling.UnsortedKernelMemory() > most
}
