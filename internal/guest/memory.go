package guest

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// killLargest stands in for the OOM killer that gVisor lacks.
func (a *agent) killLargest() (wire.Victim, error) {
	pids, err := listProcesses()
	if err != nil {
		return wire.Victim{}, err
	}
	var victim wire.Victim
	for _, pid := range pids {
		if size := residentBytes(pid); pid != 1 && size > victim.Bytes {
			victim = wire.Victim{PID: pid, Bytes: size}
		}
	}
	if victim.PID == 0 {
		return victim, nil
	}
	membership, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", victim.PID)) // empty if it has just ended
	a.jobs.blame(jobOf(string(membership)), wire.LimitMemory)
	_ = unix.Kill(victim.PID, unix.SIGKILL)
	return victim, nil
}

func residentBytes(pid int) int64 {
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	fields := strings.Fields(string(statm))
	if len(fields) < 2 {
		return 0
	}
	pages, _ := strconv.ParseInt(fields[1], 10, 64)
	return pages * int64(os.Getpagesize())
}
