package guest

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Offsets in the kernel's seccomp_data. An argument's is that of its low half,
// which is all that the kernel reads of those that are checked here.
const (
	callOffset     = 0
	archOffset     = 4
	argumentOffset = 16
)

type program []unix.SockFilter

func load(offset uint32) program {
	return program{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

func argument(index uint32) program { return load(argumentOffset + 8*index) }

func masked(mask uint32) program {
	return program{{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: mask}}
}

func verdict(action uint32) program { return program{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }

var allow = verdict(unix.SECCOMP_RET_ALLOW)

func refuse(errno unix.Errno) program { return verdict(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// when runs then, which must end in a verdict, if the loaded value is one of values.
func when(then program, values ...uint32) (p program) {
	for i, value := range values {
		p = append(p, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jt: uint8(len(values) - 1 - i)})
	}
	p[len(p)-1].Jf = uint8(len(then))
	return append(p, then...)
}

// below runs then, which must end in a verdict, if the loaded value is less than limit.
func below(limit uint32, then program) program {
	return append(program{{Code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, K: limit, Jt: uint8(len(then))}}, then...)
}

// containerFilter allows what seccomp_calls.go lists. A call that is newer than
// the list fails with ENOSYS, so that libraries fall back on an older one.
func containerFilter() program {
	calls := slices.Sorted(slices.Values(slices.Concat(allowedCalls, allowedOnThisArch)))
	filter := load(callOffset)
	for _, call := range slices.Sorted(maps.Keys(checkedCalls)) {
		filter = append(filter, when(checkedCalls[call], call)...)
	}
	for i := 0; i < len(calls); i++ {
		first := calls[i]
		for i+1 < len(calls) && calls[i+1] == calls[i]+1 {
			i++
		}
		filter = slices.Concat(filter, below(first, refuse(unix.EPERM)), below(calls[i]+1, allow))
	}
	// The calls of another ABI, such as 32-bit x86, have other numbers.
	native := program{{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: auditArch, Jt: 1}}
	return slices.Concat(load(archOffset), native, refuse(unix.ENOSYS), filter, refuse(unix.ENOSYS))
}

// installFilter binds every thread and all their descendants for good. It needs
// CAP_SYS_ADMIN, since sudo rules out no_new_privs.
func installFilter() error {
	filter := containerFilter()
	header := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(header)))
	runtime.KeepAlive(filter)
	if errno != 0 {
		return fmt.Errorf("installing the seccomp filter: %w", errno)
	}
	if thread != 0 {
		return fmt.Errorf("thread %d did not take the seccomp filter", thread)
	}
	return nil
}
