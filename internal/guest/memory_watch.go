package guest

import (
	"bytes"
	"context"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// fastestGrowth is more bytes a second than a guest can touch.
	fastestGrowth = 4 << 30
	// headroom is half of what a pod has above the limit. A look may come that much too late.
	headroom = 64 << 20
	// releaseTime is how long a victim's memory may take to come back.
	releaseTime = time.Second
)

// memoryWatch kills the largest process at a limit. It is for a pod, which no node can watch, and which
// ends as a whole at its own cap.
type memoryWatch struct{ killed chan struct{} }

func startMemoryWatch(limit int64, killLargest func() (wire.Victim, error)) *memoryWatch {
	unix.CloseOnExec(wire.ContainerMemoryFD)
	w := &memoryWatch{make(chan struct{})}
	announce := sync.OnceFunc(func() { close(w.killed) })
	go func() {
		var lastKill time.Time
		var lowestSinceKill int64
		for space := make([]byte, 8<<10); ; {
			used := readHeldMemory(space)
			switch {
			case used < limit:
				lastKill = time.Time{}
			case time.Since(lastKill) > releaseTime || used > lowestSinceKill+headroom/2:
				announce()
				_, _ = killLargest() // else the cap ends the sandbox
				lastKill, lowestSinceKill = time.Now(), readHeldMemory(space)
			default:
				lowestSinceKill = min(lowestSinceKill, used)
			}
			time.Sleep(time.Duration(float64(max(limit-used, 0)+headroom/2) / fastestGrowth * float64(time.Second)))
		}
	}()
	return w
}

func readHeldMemory(space []byte) int64 {
	n, _ := quietIO(unix.SYS_PREAD64, wire.ContainerMemoryFD, space)
	return heldMemory(space[:max(n, 0)])
}

// heldMemory returns the bytes that no kernel can drop, given a memory.stat of either version, or gVisor's
// /proc/meminfo, whose AnonPages include shared memory.
func heldMemory(stat []byte) (held int64) {
	for line := range bytes.Lines(stat) {
		name, rest, _ := bytes.Cut(line, []byte(" "))
		var unit int64
		switch string(name) {
		case "rss", "anon", "shmem":
			unit = 1
		case "AnonPages:":
			unit = 1 << 10
		default:
			continue
		}
		count, _ := strconv.ParseInt(string(bytes.Trim(rest, " kB\n")), 10, 64)
		held += count * unit
	}
	return held
}

// awaitKill returns once the limit has been reached, also if that was before the call.
func (w *memoryWatch) awaitKill(ctx context.Context) error {
	select {
	case <-w.killed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// resources leaves out the disk, which is the whole node's.
func (*memoryWatch) resources() wire.Resources {
	return wire.Resources{MemoryUsed: readHeldMemory(make([]byte, 8<<10)), CPUTime: cpuTimeOfAll()}
}
