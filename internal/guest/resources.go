package guest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

const clockTick = 10 * time.Millisecond

func resources() (wire.Resources, error) {
	var disk unix.Statfs_t
	var memory unix.Sysinfo_t
	if err := errors.Join(unix.Statfs("/tmp", &disk), unix.Sysinfo(&memory)); err != nil {
		return wire.Resources{}, err
	}
	return wire.Resources{
		DiskUsed:   int64(disk.Blocks-disk.Bfree) * disk.Bsize,
		MemoryUsed: int64(memory.Totalram-memory.Freeram) * int64(memory.Unit),
		CPUTime:    cpuTimeOfAll(),
	}, nil
}

// cpuTimeOfAll counts the processes that have ended too, through those that reaped them.
func cpuTimeOfAll() (total time.Duration) {
	const firstTime, times = 11, 4 // utime, stime, cutime and cstime, counted from after the name
	pids, _ := listProcesses()
	for _, pid := range pids {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // empty if it has just ended
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		for i := firstTime; i < min(firstTime+times, len(fields)); i++ {
			ticks, _ := strconv.ParseInt(string(fields[i]), 10, 64)
			total += time.Duration(ticks) * clockTick
		}
	}
	return total
}
