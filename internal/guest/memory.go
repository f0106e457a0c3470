package guest

import (
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// killLargest stands in for the OOM killer that gVisor lacks.
func (a *agent) killLargest() (wire.Victim, error) {
	proc, err := os.Open("/proc")
	if err != nil {
		return wire.Victim{}, err
	}
	defer proc.Close()
	names, err := proc.Readdirnames(0)
	if err != nil {
		return wire.Victim{}, err
	}
	var victim wire.Victim
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil && pid != 1 {
			if size := residentBytes(name); size > victim.Bytes {
				victim = wire.Victim{PID: pid, Bytes: size}
			}
		}
	}
	if victim.PID == 0 {
		return victim, nil
	}
	membership, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", victim.PID)) // empty if it has just ended
	a.jobs.blame(path.Base(strings.TrimSpace(string(membership))), wire.LimitMemory)
	_ = unix.Kill(victim.PID, unix.SIGKILL)
	return victim, nil
}

func residentBytes(pid string) int64 {
	statm, _ := os.ReadFile("/proc/" + pid + "/statm")
	fields := strings.Fields(string(statm))
	if len(fields) < 2 {
		return 0
	}
	pages, _ := strconv.ParseInt(fields[1], 10, 64)
	return pages * int64(os.Getpagesize())
}
