package wire

// The descriptors that the guest agent of a container starts with, beside its stdio.
const (
	// ContainerCgroupFD is a mount of the machine's cgroup that has the pids
	// controller. The agent may write only to ContainerJobs, which is below it.
	ContainerCgroupFD = iota + 3
	// ContainerOOMFD is the file of the machine's cgroup that has an "oom_kill" line.
	ContainerOOMFD
	// ContainerMemoryFD comes only with --memory. It is a cgroup's memory.stat, or the /proc/meminfo of the sandbox's own kernel.
	ContainerMemoryFD
)

// ContainerJobs names the cgroup that holds all but the agent.
const ContainerJobs = "jobs"
