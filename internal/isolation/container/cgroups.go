package container

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// agentCgroup holds the agent on v2, where a cgroup that hands a controller down may have no process.
const agentCgroup = "agent"

// lendCgroups makes the cgroup of the guest's jobs, and returns a mount of the machine's own
// that leads nowhere above it. The machine's limits stay the host's root's to write.
func lendCgroups(group *cgroup.Group, ids idRange) (*os.File, error) {
	dir := group.Dirs[cgroup.PIDs]
	if err := errors.Join(os.Mkdir(filepath.Join(dir, wire.ContainerJobs), 0o755), group.KillSingly()); err != nil {
		return nil, err
	}
	// To start a process in a job, v2 asks for the right to write to the cgroup that is above both.
	given := []string{wire.ContainerJobs, "cgroup.procs"}
	if !group.V2 {
		given = []string{wire.ContainerJobs, "tasks", wire.ContainerJobs + "/pids.max"}
	}
	for _, name := range given {
		if err := ids.giveToRoot(filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}
	mount, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(mount), "cgroup"), nil
}

// enableJobs finishes lendCgroups on v2. The agent must start in the machine's own
// cgroup, since that becomes the root of its namespace and jobs must be below it.
func enableJobs(place *footprint.Footprint, ids idRange) error {
	if !place.Cgroup.V2 {
		return nil
	}
	dir := place.Cgroup.Dirs[cgroup.PIDs]
	// Not the PID file's number, which could have passed to a process of the host.
	pids, err := cgroups.GetPids(dir)
	if err == nil {
		err = os.Mkdir(filepath.Join(dir, agentCgroup), 0o755)
	}
	for _, pid := range pids {
		if err == nil {
			err = cgroups.WriteCgroupProc(filepath.Join(dir, agentCgroup), pid)
		}
	}
	if err == nil {
		err = cgroups.WriteFile(dir, "cgroup.subtree_control", "+pids")
	}
	if err != nil {
		return err
	}
	return ids.giveToRoot(filepath.Join(dir, wire.ContainerJobs, "pids.max"))
}
