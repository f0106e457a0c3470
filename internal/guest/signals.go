package guest

import (
	"os"
	"os/signal"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// perThreadSignal is the Go runtime's own, for a call on every thread.
	perThreadSignal = 33
	lastSignal      = 64
)

// neededSignals keep their handlers: the Go runtime or the reaper relies on each.
var neededSignals = []unix.Signal{
	unix.SIGILL, unix.SIGTRAP, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSYS, unix.SIGSTKFLT,
	unix.SIGPIPE, unix.SIGCHLD, unix.SIGURG, unix.SIGPROF, perThreadSignal,
}

// catchSignals keeps any from ending the agent. They are not ignored, since children inherit that.
func catchSignals() {
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT,
		unix.SIGILL, unix.SIGTRAP, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSYS, unix.SIGSTKFLT, unix.SIGPIPE)
}

// dropSpareHandlers saves each child a system call for each, with which Go resets it. It needs a
// kernel that, like Linux, sends PID 1 no signal for which it has no handler.
func dropSpareHandlers() {
	for number := unix.Signal(1); number <= lastSignal; number++ {
		if !slices.Contains(neededSignals, number) {
			signal.Ignore(number) // only so does the runtime forget its handler
			var byDefault [4]uint64
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(number), uintptr(unsafe.Pointer(&byDefault)), 0, lastSignal/8, 0, 0) // two cannot be set
		}
	}
}
