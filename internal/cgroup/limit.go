package cgroup

// MemoryLimit returns what LimitMemory set. It may fail where there is no limit.
func (g *Group) MemoryLimit() (int64, error) {
	return g.readNumber(Memory, g.file("memory.limit_in_bytes", "memory.max"))
}
