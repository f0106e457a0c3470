package supervisor

import (
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// leastCache is what programs need of their own files in memory to get anywhere.
	leastCache = 16 << 20
	// lookEvery bounds the looks of a guest that is at its limit with cache to spare.
	lookEvery = 20 * time.Millisecond
)

// preventThrashing has the kernel kill a process once workCgroup is full of what cannot be dropped. Left to itself,
// it counts each page of code that it drops as progress, and may read the same ones back for minutes.
func preventThrashing(limit uint64) error {
	// Not an os.File, since the runtime's poller does not wait for POLLPRI alone.
	events, err := unix.Open(workCgroup+"/memory.events", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	go func() {
		for space := make([]byte, 256); ; time.Sleep(lookEvery) {
			_, _ = unix.Pread(events, space, 0) // the poll waits for a change since this
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLPRI}}, -1)
			current, _ := os.ReadFile(workCgroup + "/memory.current")
			stat, _ := os.ReadFile(workCgroup + "/memory.stat")
			if held := heldMemory(string(current), string(stat)); held+max(leastCache, limit/32) > limit {
				// The write returns once the group is below it, which takes a kill.
				_ = set(workCgroup+"/memory.max", strconv.FormatUint(held-held/16, 10))
				_ = set(workCgroup+"/memory.max", strconv.FormatUint(limit, 10))
			}
		}
	}()
	return nil
}

// heldMemory returns how much of a cgroup's memory only a kill can free.
func heldMemory(current, stat string) uint64 {
	held, _ := strconv.ParseUint(strings.TrimSpace(current), 10, 64)
	for line := range strings.Lines(stat) {
		switch name, value, _ := strings.Cut(strings.TrimSpace(line), " "); name {
		case "active_file", "inactive_file", "slab_reclaimable":
			size, _ := strconv.ParseUint(value, 10, 64)
			held -= min(held, size)
		}
	}
	return held
}
