package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// These serve a group whose guest runs on the host's kernel.

// freezeTimeout covers a process that is waiting for a slow disk.
const freezeTimeout = 30 * time.Second

// FreezeAndWait returns once no process of the group runs. After an error, some may be frozen.
func (g *Group) FreezeAndWait() error {
	deadline := time.Now().Add(freezeTimeout)
	for pause := time.Millisecond / 4; time.Now().Before(deadline); pause = min(2*pause, 50*time.Millisecond) {
		// Again each time, since v1 can miss a process that is being forked.
		if err := g.Freeze(); err != nil {
			return err
		}
		state, err := g.read(Freezer, g.file("freezer.state", "cgroup.events"))
		if err != nil || strings.Contains(state, g.file("FROZEN", "frozen 1")) {
			return err
		}
		time.Sleep(pause)
	}
	return errors.New("the cgroup did not freeze")
}

// OpenOOMKills returns the file that OutOfMemory reads, or an empty one.
func (g *Group) OpenOOMKills() (*os.File, error) {
	if !g.Has(Memory) {
		return os.Open(os.DevNull)
	}
	return os.Open(filepath.Join(g.Dirs[Memory], g.file("memory.oom_control", "memory.events")))
}

// KillSingly has the kernel end one process at the memory limit, and not them all.
func (g *Group) KillSingly() error {
	if !g.V2 {
		return nil
	}
	return g.write(Memory, "memory.oom.group", "0")
}

// UnsortedKernelMemory returns the part of MemoryInUse of which v1 does not say
// whether the kernel can reclaim it.
func (g *Group) UnsortedKernelMemory() int64 {
	if g.V2 {
		return 0
	}
	bytes, _ := g.readNumber(Memory, "memory.kmem.usage_in_bytes")
	return bytes
}

// removeChildren removes the empty cgroups below one, and reports whether there were any.
func removeChildren(dir string) (removed bool) {
	entries, _ := os.ReadDir(dir) // removing dir itself reports it
	for _, entry := range entries {
		if child := filepath.Join(dir, entry.Name()); entry.IsDir() {
			removeChildren(child)
			removed = unix.Rmdir(child) == nil || removed
		}
	}
	return removed
}
