package launcher

import (
	"bytes"
	"errors"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation/mounts"
	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// cgroups are the sandbox's, below the container's own. The files are the guest agent's descriptors.
type cgroups struct {
	dir, oomKills, memory *os.File
	// agent is the folder of the one that holds the agent.
	agent string
}

// makeCgroups has to mount the hierarchy afresh, since the runtime's mount is read-only.
func makeCgroups(processes int) (c cgroups, err error) {
	// From the first cgroup namespace, a mount would show the whole node's and set its options. An older gVisor has no others.
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil && !errors.Is(err, unix.EINVAL) {
		return c, err
	}
	membership, err := os.ReadFile("/proc/thread-self/cgroup")
	if err != nil {
		return c, err
	}
	own, controllers := pidsCgroup(string(membership))
	own = path.Join(cgroupDir, own)
	dir, memoryDir, oomKills := own+"/sandbox", "/sys/fs/cgroup/memory", "memory.oom_control"
	jobs := dir + "/" + wire.ContainerJobs
	given := []string{jobs, jobs + "/pids.max"}
	if controllers != "" {
		c.agent, given = dir, append(given, dir+"/tasks")
		if err = mounts.Make(mounts.New("cgroup", cgroupDir, "cgroup", mounts.Inert, controllers)); err == nil {
			err = os.MkdirAll(jobs, 0o755)
		}
	} else if err = mounts.Make(mounts.New("cgroup2", cgroupDir, "cgroup2", mounts.Inert, "")); err == nil {
		// A cgroup that hands a controller down may have no process.
		c.agent, given, memoryDir, oomKills = dir+"/agent", append(given, dir+"/cgroup.procs"), own, "memory.events"
		err = errors.Join(
			os.MkdirAll(jobs, 0o755), os.Mkdir(c.agent, 0o755), os.Mkdir(own+"/launcher", 0o755), set(own+"/launcher/cgroup.procs", "1"),
			set(own+"/cgroup.subtree_control", "+pids"), set(dir+"/cgroup.subtree_control", "+pids"),
		)
	}
	if err != nil {
		return c, err
	}
	if _, err := os.Stat(jobs + "/pids.events"); err != nil {
		// That is gVisor's v1, where a limit does not count the cgroups below.
		return c, errors.New(`they cannot cap processes: if the runtime is runsc, set its in-sandbox-cgroup to "v2"`)
	}
	err = set(dir+"/pids.max", strconv.Itoa(processes+protocol.SpareTasks))
	for _, name := range given {
		err = errors.Join(err, os.Chown(name, firstID, firstID))
	}
	if err != nil {
		return c, err
	}
	if c.dir, err = os.Open(dir); err != nil {
		return c, err
	}
	c.memory, c.oomKills, err = openMemory(memoryDir, oomKills)
	return c, err
}

// pidsCgroup finds the one with the pids controller in a /proc/PID/cgroup. On v1 it also returns its hierarchy's controllers.
func pidsCgroup(membership string) (dir, controllers string) {
	for line := range strings.Lines(membership) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(fields) < 3:
		case strings.Contains(","+fields[1]+",", ",pids,"):
			return fields[2], fields[1]
		case fields[1] == "":
			dir = fields[2]
		}
	}
	return dir, ""
}

// openMemory does without the cgroup under gVisor, which counts memory for the whole sandbox, and has no OOM killer.
func openMemory(dir, oomKillsName string) (memory, oomKills *os.File, err error) {
	memoryPath, oomKillsPath := dir+"/memory.stat", dir+"/"+oomKillsName
	if stat, _ := os.ReadFile(memoryPath); !bytes.Contains(stat, []byte("\npgfault ")) {
		memoryPath, oomKillsPath = procDir+"/meminfo", os.DevNull
	}
	if memory, err = os.Open(memoryPath); err == nil {
		oomKills, err = os.Open(oomKillsPath)
	}
	return memory, oomKills, err
}

func (c cgroups) add(pid int) error { return set(c.agent+"/cgroup.procs", strconv.Itoa(pid)) }
