package cgroup

import (
	"os"
	"path/filepath"
)

// MemoryCeiling returns the cgroup whose cap is the tightest on this process and its sandboxes
// together, as a container's is. It returns nil if none that can be seen is below bytes.
func (p *Parent) MemoryCeiling(bytes int64) (tightest *Group) {
	for dir := p.Dirs[Memory]; filepath.IsAbs(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "cgroup.procs")); err != nil {
			break
		}
		g := &Group{V2: p.V2, Dirs: map[Controller]string{Memory: dir}}
		if limit, err := g.MemoryLimit(); err == nil && limit < bytes {
			tightest, bytes = g, limit
		}
	}
	return tightest
}

// MemoryLimit returns what LimitMemory set. It may fail where there is no limit.
func (g *Group) MemoryLimit() (int64, error) {
	return g.readNumber(Memory, g.file("memory.limit_in_bytes", "memory.max"))
}
