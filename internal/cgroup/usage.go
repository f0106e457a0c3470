package cgroup

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

func (g *Group) read(c Controller, file string) (string, error) {
	if !g.Has(c) {
		return "", fmt.Errorf("there is no %s cgroup", c)
	}
	return readFile(g.Dirs[c], file)
}

func (g *Group) readNumber(c Controller, file string) (int64, error) {
	text, err := g.read(c, file)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(text), 10, 64)
}

// sum adds up the named lines of a file of "name number" lines.
func (g *Group) sum(c Controller, file string, names ...string) (total int64, err error) {
	text, err := g.read(c, file)
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		for _, wanted := range names {
			if name == wanted {
				n, _ := strconv.ParseInt(value, 10, 64)
				total += n
			}
		}
	}
	return total, err
}

// MemoryCharged returns all that counts towards the limit. It is cheap.
func (g *Group) MemoryCharged() (int64, error) {
	return g.readNumber(Memory, g.file("memory.usage_in_bytes", "memory.current"))
}

// MemoryInUse returns the part of MemoryCharged that the kernel cannot reclaim.
func (g *Group) MemoryInUse() (int64, error) {
	// Read in this order, a cache that is growing cannot pass for memory in use.
	charged, err := g.MemoryCharged()
	if err != nil {
		return 0, err
	}
	withChildren := g.file("total_", "")
	cache, err := g.sum(Memory, "memory.stat", withChildren+"active_file", withChildren+"inactive_file", "slab_reclaimable")
	return max(charged-cache, 0), err
}

// CPUTime returns the CPU time that the group has used.
func (g *Group) CPUTime() (time.Duration, error) {
	if g.V2 {
		micros, err := g.sum(CPUAcct, "cpu.stat", "usage_usec")
		return time.Duration(micros) * time.Microsecond, err
	}
	nanos, err := g.readNumber(CPUAcct, "cpuacct.usage")
	return time.Duration(nanos), err
}

// OutOfMemory reports whether the kernel has killed a process at the limit.
func (g *Group) OutOfMemory() bool {
	kills, _ := g.sum(Memory, g.file("memory.oom_control", "memory.events"), "oom_kill")
	return kills > 0
}

// OutOfTasks reports whether the kernel has refused a fork at the limit.
func (g *Group) OutOfTasks() bool {
	refused, _ := g.sum(PIDs, "pids.events", "max")
	return refused > 0
}
