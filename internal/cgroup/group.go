package cgroup

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cpuPeriod = 100 * time.Millisecond
	// removeTimeout covers the exit of a sandbox with much memory to give back.
	removeTimeout = 30 * time.Second
)

// Group is one sandbox's cgroup. It is plain data, so that the watchdog and a
// later server can act on it. Methods pass over controllers that it lacks.
type Group struct {
	V2   bool                  `json:"v2"`
	Dirs map[Controller]string `json:"dirs"`
}

// Has reports whether the group has a controller.
func (g *Group) Has(c Controller) bool { return g.Dirs[c] != "" }

func (g *Group) distinctDirs() []string {
	return slices.Compact(slices.Sorted(maps.Values(g.Dirs)))
}

// file picks a name or a value by version.
func (g *Group) file(v1, v2 string) string {
	if g.V2 {
		return v2
	}
	return v1
}

func (g *Group) write(c Controller, file, value string) error {
	if !g.Has(c) {
		return nil
	}
	return writeFile(g.Dirs[c], file, value)
}

// writeIfPresent is for files that depend on how the kernel was built.
func (g *Group) writeIfPresent(c Controller, file, value string) error {
	if err := g.write(c, file, value); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// Create makes the group, with no swap and as yet no limits.
func (g *Group) Create() error {
	for _, dir := range g.distinctDirs() {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	if !g.V2 {
		return g.write(Memory, "memory.swappiness", "0")
	}
	return errors.Join(g.write(Memory, "memory.oom.group", "1"), g.writeIfPresent(Memory, "memory.swap.max", "0"))
}

// LimitCPU caps the group at that many cores' worth of time.
func (g *Group) LimitCPU(cores float64) error {
	quota := strconv.FormatInt(int64(cores*float64(cpuPeriod.Microseconds())), 10)
	err := g.write(CPU, g.file("cpu.cfs_quota_us", "cpu.max"), quota)
	if !g.V2 && errors.Is(err, unix.EINVAL) && cores >= 0.01 {
		// v1 refuses a quota above an ancestor's, which then is the tighter cap.
		return g.write(CPU, "cpu.cfs_quota_us", "-1")
	}
	return err
}

// LimitMemory caps memory, page cache and kernel memory together.
func (g *Group) LimitMemory(bytes int64) error {
	limit := strconv.FormatInt(bytes, 10)
	if g.V2 {
		return g.write(Memory, "memory.max", limit)
	}
	// The limit with swap may never be below the other, so the order depends on which way they move.
	const alone, withSwap = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"
	err := g.write(Memory, alone, limit)
	if errors.Is(err, unix.EINVAL) {
		return errors.Join(g.writeIfPresent(Memory, withSwap, limit), g.write(Memory, alone, limit))
	}
	if err != nil {
		return err
	}
	return g.writeIfPresent(Memory, withSwap, limit)
}

// LimitTasks caps host processes and threads.
func (g *Group) LimitTasks(count int) error {
	return g.write(PIDs, "pids.max", strconv.Itoa(count))
}

// SetBackground has the group run only on CPU time that nothing else wants.
func (g *Group) SetBackground(background bool) error {
	idle, weight := "0", g.file("1024", "100")
	if background {
		idle, weight = "1", g.file("2", "1")
	}
	err := g.write(CPU, "cpu.idle", idle)
	if errors.Is(err, os.ErrNotExist) { // before Linux 5.15
		return g.write(CPU, g.file("cpu.shares", "cpu.weight"), weight)
	}
	return err
}

// Freeze stops the group's processes until Thaw.
func (g *Group) Freeze() error {
	if !g.Has(Freezer) {
		return errors.New("there is no freezer cgroup")
	}
	return g.write(Freezer, g.file("freezer.state", "cgroup.freeze"), g.file("FROZEN", "1"))
}

// Thaw undoes Freeze.
func (g *Group) Thaw() error {
	return g.write(Freezer, g.file("freezer.state", "cgroup.freeze"), g.file("THAWED", "0"))
}

// Destroy kills what is left in the group, and removes it. It may be repeated.
func (g *Group) Destroy() error {
	var errs []error
	deadline := time.Now().Add(removeTimeout)
	for _, dir := range g.distinctDirs() {
		err := unix.Rmdir(dir)
		if errors.Is(err, unix.EBUSY) && removeChildren(dir) {
			err = unix.Rmdir(dir)
		}
		for pause := time.Millisecond / 2; errors.Is(err, unix.EBUSY) && time.Now().Before(deadline); {
			g.kill(dir)
			removeChildren(dir)
			time.Sleep(pause)
			pause = min(pause+pause/4, 100*time.Millisecond)
			err = unix.Rmdir(dir)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			errs = append(errs, fmt.Errorf("removing %s: %w", dir, err))
		}
	}
	return errors.Join(errs...)
}
