package cgroup

import (
	"cmp"
	"strconv"
	"strings"
)

// These read back from the kernel what a group is held to. Zero is no cap.

// CPUCap returns how many cores' worth of time the group may use.
func (g *Group) CPUCap() (float64, error) {
	text, err := g.read(CPU, g.file("cpu.cfs_quota_us", "cpu.max"))
	quota, _, _ := strings.Cut(strings.TrimSpace(text), " ")
	micros, _ := strconv.ParseFloat(quota, 64) // it may be "max"
	return max(micros, 0) / float64(cpuPeriod.Microseconds()), err
}

// Throttled returns in how many periods the group has reached its CPU cap.
func (g *Group) Throttled() (int64, error) { return g.sum(CPU, "cpu.stat", "nr_throttled") }

// MemoryCap returns the cap in bytes, and whether the group may swap.
func (g *Group) MemoryCap() (bytes int64, swaps bool, _ error) {
	bytes, err := g.readCap(Memory, g.file("memory.limit_in_bytes", "memory.max"))
	swap, missing := g.read(Memory, g.file("memory.swappiness", "memory.swap.max"))
	if g.V2 && missing != nil {
		return bytes, false, err // the kernel was built without swap
	}
	return bytes, strings.TrimSpace(swap) != "0", cmp.Or(err, missing)
}

// TaskCap returns the cap on host processes and threads.
func (g *Group) TaskCap() (int64, error) { return g.readCap(PIDs, "pids.max") }

func (g *Group) readCap(c Controller, file string) (int64, error) {
	const unlimited = 1 << 62 // v1 says a number close to the largest
	text, err := g.read(c, file)
	value, _ := strconv.ParseInt(strings.TrimSpace(text), 10, 64) // it may be "max"
	if value >= unlimited {
		value = 0
	}
	return value, err
}

// Processes returns the IDs of the host processes in the group. Without a cgroup there are none.
func (g *Group) Processes() (ids []int) {
	for _, c := range controllers {
		if text, err := g.read(c, "cgroup.procs"); err == nil {
			for _, field := range strings.Fields(text) {
				if id, err := strconv.Atoi(field); err == nil {
					ids = append(ids, id)
				}
			}
			break
		}
	}
	return ids
}
