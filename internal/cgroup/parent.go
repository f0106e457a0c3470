// Package cgroup caps and measures sandboxes, on cgroup v1 and v2. It makes
// cgroups only below the one that this process was started in.
package cgroup

import "path/filepath"

// Controller is a kernel controller, by its v1 name.
type Controller string

// The controllers that Caisson uses. On v2 the last two are part of every cgroup.
const (
	CPU     Controller = "cpu"
	Memory  Controller = "memory"
	PIDs    Controller = "pids"
	Freezer Controller = "freezer"
	CPUAcct Controller = "cpuacct"
)

var controllers = []Controller{CPU, Memory, PIDs, Freezer, CPUAcct}

const (
	unifiedMount = "/sys/fs/cgroup"
	// hostLeaf holds Caisson's own processes on v2, where a cgroup that hands
	// controllers down may have none.
	hostLeaf = "caisson-host"
)

// Parent is where sandboxes' cgroups are made.
type Parent struct {
	Group
	// Missing says why each controller that cannot be used cannot.
	Missing map[Controller]error
}

// Child returns the group of that name below p, which Create then makes.
func (p *Parent) Child(name string) *Group {
	g := &Group{V2: p.V2, Dirs: map[Controller]string{}}
	for c, dir := range p.Dirs {
		g.Dirs[c] = filepath.Join(dir, name)
	}
	return g
}
