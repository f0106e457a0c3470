package guest

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	cgroupMount = "/sys/fs/cgroup"
	jobsCgroup  = "jobs"
	// fullBelow is the free space at which a failure is put down to the disk.
	fullBelow = 1 << 20
)

// jobs is the guest's cgroup that holds all but the agent. It caps processes,
// root's included, and its children let a command be killed with every
// descendant, whatever session they have moved to.
type jobs struct {
	dir, events int
	container   *container
	oomKiller   *oomKiller

	mu        sync.Mutex // guards the fields below and each job's limit
	lastID    int
	byName    map[string]*job
	lingering []string // ended, with background processes left
}

// job is one command or kernel with its descendants.
type job struct {
	jobs *jobs
	name string
	// limit is what the agent last killed one of them for.
	limit wire.Limit
	// refusedForks is the count of them when the job's current work began.
	refusedForks []byte
	// tally takes its place in a container, where killed says that the agent has refused the forks.
	tally  tally
	killed atomic.Bool
	// oomKills is the count of them in a microVM when the work began.
	oomKills int
}

// openJobs leaves the cgroups reachable through its own descriptor alone.
func openJobs() (*jobs, error) {
	if err := os.WriteFile(cgroupMount+"/cgroup.subtree_control", []byte("+pids"), 0); err != nil {
		return nil, err
	}
	if err := os.Mkdir(cgroupMount+"/"+jobsCgroup, 0o700); err != nil {
		return nil, err
	}
	dir, err := unix.Open(cgroupMount+"/"+jobsCgroup, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	events, err := unix.Openat(dir, "pids.events", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &jobs{dir: dir, events: events, byName: map[string]*job{}}, unix.Unmount(cgroupMount, unix.MNT_DETACH)
}

func (js *jobs) limitProcesses(count int) error {
	return js.write("pids.max", strconv.Itoa(count))
}

func (js *jobs) write(name, value string) error {
	fd, err := quietAt(unix.SYS_OPENAT, js.dir, name, unix.O_WRONLY|unix.O_CLOEXEC)
	if err != nil {
		return err
	}
	defer quietClose(fd)
	_, err = quietIO(unix.SYS_WRITE, fd, []byte(value))
	return err
}

func (js *jobs) refusedForks() []byte { return readSmall(js.events) }

func (js *jobs) create() (*job, error) {
	js.mu.Lock()
	defer js.mu.Unlock()
	js.lastID++
	j := &job{jobs: js, name: strconv.Itoa(js.lastID), refusedForks: js.refusedForks()}
	if _, err := quietAt(unix.SYS_MKDIRAT, js.dir, j.name, 0o700); err != nil {
		return nil, err
	}
	js.byName[j.name] = j
	j.tally, j.oomKills = js.container.tally(j), js.oomKiller.kills()
	return j, nil
}

// blame notes that a process of the named job is being killed for a limit.
func (js *jobs) blame(name string, limit wire.Limit) {
	js.mu.Lock()
	defer js.mu.Unlock()
	if j := js.byName[name]; j != nil {
		j.limit = limit
	}
}

// removeEmpty removes the ended jobs whose last process has gone.
func (js *jobs) removeEmpty() {
	js.mu.Lock()
	defer js.mu.Unlock()
	js.lingering = slices.DeleteFunc(js.lingering, js.remove)
}

func (js *jobs) remove(name string) bool {
	_, err := quietAt(unix.SYS_UNLINKAT, js.dir, name, unix.AT_REMOVEDIR)
	return !errors.Is(err, unix.EBUSY)
}

func (j *job) open() (int, error) {
	return quietAt(unix.SYS_OPENAT, j.jobs.dir, j.name, unix.O_DIRECTORY|unix.O_CLOEXEC)
}

func (j *job) kill() {
	if j.jobs.container.kill(j) {
		return
	}
	_ = j.jobs.write(j.name+"/cgroup.kill", "1") // fails only if the job is already gone
}

// release ends the bookkeeping. Processes that are left live on.
func (j *job) release() {
	j.jobs.mu.Lock()
	defer j.jobs.mu.Unlock()
	delete(j.jobs.byName, j.name)
	if !j.jobs.remove(j.name) {
		j.jobs.lingering = append(j.jobs.lingering, j.name)
	}
}

// forgive starts a new piece of work, which earlier limits say nothing about.
func (j *job) forgive() {
	j.jobs.mu.Lock()
	defer j.jobs.mu.Unlock()
	j.limit, j.refusedForks = "", j.jobs.refusedForks()
	j.tally, j.oomKills = j.jobs.container.tally(j), j.jobs.oomKiller.kills()
}

// explainFailure returns the limit that the job's work ran into, if any.
func (j *job) explainFailure() wire.Limit {
	j.jobs.mu.Lock()
	defer j.jobs.mu.Unlock()
	var disk unix.Statfs_t
	switch met := j.jobs.container.limitMet(j); {
	case j.limit != "":
		return j.limit
	case met != "":
		return met
	case j.jobs.oomKiller.kills() > j.oomKills:
		return wire.LimitMemory
	case !bytes.Equal(j.refusedForks, j.jobs.refusedForks()):
		return wire.LimitProcesses
	case unix.Statfs("/tmp", &disk) == nil && disk.Bavail*uint64(disk.Bsize) < fullBelow:
		return wire.LimitDisk
	}
	return ""
}

func readSmall(fd int) []byte {
	text := make([]byte, 256)
	n, _ := quietIO(unix.SYS_PREAD64, fd, text)
	return text[:max(n, 0)]
}

// counter returns the number on a line of a cgroup's file, or 0.
func counter(text []byte, name string) int {
	for line := range bytes.Lines(text) {
		if value, found := bytes.CutPrefix(line, []byte(name+" ")); found {
			count, _ := strconv.Atoi(string(bytes.TrimSpace(value)))
			return count
		}
	}
	return 0
}

// jobOf returns the name of a process's job, given its /proc/PID/cgroup.
func jobOf(membership string) string {
	for line := range strings.Lines(membership) {
		if _, name, found := strings.Cut(line, "/"+jobsCgroup+"/"); found {
			return strings.TrimSpace(name)
		}
	}
	return ""
}
