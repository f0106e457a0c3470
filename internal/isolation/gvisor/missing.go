package gvisor

import (
	"cmp"
	"errors"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

const (
	keptCalls = 8
	// readsPerSecond is above the rate at which gVisor logs.
	readsPerSecond = 200
	// logRead is what a pipe holds. gVisor writes whole lines, so a read of this size cuts none.
	logRead = 64 << 10
)

// A subverted kernel could write anything, so a name is held to this form.
var unsupportedCall = regexp.MustCompile(`Unsupported syscall ([a-z0-9_]{1,32})\(`)

// probes are left out, since common programs try them and carry on without.
var probes = []string{
	"rseq", "prctl", "arch_prctl", "ioctl", "getsockopt", "setsockopt", "membarrier", "sync_file_range", "fchmodat2",
	"pkey_alloc", "pkey_free", "pkey_mprotect", "mseal", "map_shadow_stack", "statmount", "listmount",
	"getxattrat", "setxattrat", "listxattrat", "removexattrat",
}

// newerCalls are those that the log gives by number.
var newerCalls = map[int]string{
	unix.SYS_PROCESS_MADVISE: "process_madvise", unix.SYS_MOUNT_SETATTR: "mount_setattr", unix.SYS_QUOTACTL_FD: "quotactl_fd",
	unix.SYS_MEMFD_SECRET: "memfd_secret", unix.SYS_PROCESS_MRELEASE: "process_mrelease", unix.SYS_FUTEX_WAITV: "futex_waitv",
	unix.SYS_SET_MEMPOLICY_HOME_NODE: "set_mempolicy_home_node", unix.SYS_CACHESTAT: "cachestat", unix.SYS_FCHMODAT2: "fchmodat2",
	unix.SYS_MAP_SHADOW_STACK: "map_shadow_stack", unix.SYS_FUTEX_WAKE: "futex_wake", unix.SYS_FUTEX_WAIT: "futex_wait",
	unix.SYS_FUTEX_REQUEUE: "futex_requeue", unix.SYS_STATMOUNT: "statmount", unix.SYS_LISTMOUNT: "listmount",
	unix.SYS_LSM_GET_SELF_ATTR: "lsm_get_self_attr", unix.SYS_LSM_SET_SELF_ATTR: "lsm_set_self_attr",
	unix.SYS_LSM_LIST_MODULES: "lsm_list_modules", unix.SYS_MSEAL: "mseal", unix.SYS_SETXATTRAT: "setxattrat",
	unix.SYS_GETXATTRAT: "getxattrat", unix.SYS_LISTXATTRAT: "listxattrat", unix.SYS_REMOVEXATTRAT: "removexattrat",
}

// callLog follows runsc's user log, which names each system call that gVisor
// lacks the first time that the guest makes it. It is a pipe, since a guest could
// fill a file; and it is always read, since a full pipe would stop the guest.
type callLog struct {
	pipe *os.File
	raw  syscall.RawConn

	mu    sync.Mutex // is held across a read, and guards calls
	calls []missedCall
}

type missedCall struct {
	name string
	at   time.Time
}

// newCallLog also returns the end that runsc writes to.
func newCallLog() (*callLog, *os.File, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	l := &callLog{pipe: ours}
	l.raw, _ = ours.SyscallConn() // fails only for a nil file
	go func() {
		pace := rate.NewLimiter(readsPerSecond, readsPerSecond)
		for ended := false; !ended; {
			if l.raw.Read(func(fd uintptr) bool {
				n, err := l.read(fd)
				ended = n == 0
				return !errors.Is(err, unix.EAGAIN)
			}) != nil {
				return
			}
			time.Sleep(pace.Reserve().Delay())
		}
	}()
	return l, theirs, nil
}

var logSpace = sync.Pool{New: func() any { return new([logRead]byte) }}

func (l *callLog) read(fd uintptr) (int, error) {
	space := logSpace.Get().(*[logRead]byte)
	defer logSpace.Put(space)
	l.mu.Lock()
	defer l.mu.Unlock()
	n, err := unix.Read(int(fd), space[:])
	for _, match := range unsupportedCall.FindAllSubmatch(space[:max(n, 0)], -1) {
		name := string(match[1])
		if number, unnamed := strings.CutPrefix(name, "sys_"); unnamed {
			known, _ := strconv.Atoi(number)
			name = cmp.Or(newerCalls[known], "number "+number)
		}
		if !slices.Contains(probes, name) {
			l.calls = slices.DeleteFunc(l.calls, func(c missedCall) bool { return c.name == name })
			l.calls = append(slices.Delete(l.calls, 0, max(0, len(l.calls)-keptCalls+1)), missedCall{name, time.Now()})
		}
	}
	return n, err
}

// Since implements isolation.MissingCalls. A call is logged before it returns, so none that came before is left out.
func (l *callLog) Since(since time.Time) (names []string) {
	_ = l.raw.Control(func(fd uintptr) { _, _ = l.read(fd) }) // it is closed when the machine has ended
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, call := range l.calls {
		if !call.at.Before(since) {
			names = append(names, call.name)
		}
	}
	return names
}

// Close implements isolation.MissingCalls.
func (l *callLog) Close() error { return l.pipe.Close() }
