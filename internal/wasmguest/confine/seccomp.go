package confine

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

const refusal = unix.EPERM

var architectures = map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}

// allowed is what Go's runtime needs, and input and output on what is already open.
var allowed = []uint32{
	unix.SYS_FUTEX, unix.SYS_READ, unix.SYS_WRITE, unix.SYS_PREAD64, unix.SYS_PWRITE64, unix.SYS_FSTAT, unix.SYS_CLOSE,
	unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_CREATE1, unix.SYS_EVENTFD2, unix.SYS_RECVMSG, unix.SYS_ACCEPT4,
	unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_NANOSLEEP, unix.SYS_SCHED_YIELD, unix.SYS_RESTART_SYSCALL,
	unix.SYS_CLOCK_GETTIME, unix.SYS_GETRANDOM, unix.SYS_GETRUSAGE, unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_TGKILL,
	unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK, unix.SYS_EXIT, unix.SYS_EXIT_GROUP,
}

const threadFlags = unix.CLONE_VM | unix.CLONE_FS | unix.CLONE_FILES | unix.CLONE_SIGHAND | unix.CLONE_SYSVSEM | unix.CLONE_THREAD

// narrowed are allowed only with certain values of one argument, of which the kernel reads 32 bits.
var narrowed = []struct {
	call, argument uint32
	values         []uint32
}{
	{unix.SYS_CLONE, 0, []uint32{threadFlags, threadFlags | unix.CLONE_SETTLS}},
	{unix.SYS_FCNTL, 1, []uint32{unix.F_GETFL}},
	{unix.SYS_MADVISE, 2, []uint32{unix.MADV_DONTNEED, unix.MADV_FREE, unix.MADV_HUGEPAGE, unix.MADV_NOHUGEPAGE}},
	// Other modes could take disk space past the limit on a file's size.
	{unix.SYS_FALLOCATE, 1, []uint32{unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE}},
}

func filter(architecture uint32) []unix.SockFilter {
	const callAt, architectureAt, argumentsAt = 0, 4, 16
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	unlessEqualSkip := func(value uint32, count int) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jf: uint8(count)}
	}
	allow := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}
	refuse := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(refusal)}

	var rules []unix.SockFilter
	for _, call := range allowed {
		rules = append(rules, unlessEqualSkip(call, 1), allow)
	}
	for _, rule := range narrowed {
		rules = append(rules, unlessEqualSkip(rule.call, 2*len(rule.values)+2), load(argumentsAt+8*rule.argument))
		for _, value := range rule.values {
			rules = append(rules, unlessEqualSkip(value, 1), allow)
		}
		rules = append(rules, refuse)
	}
	start := []unix.SockFilter{load(architectureAt), unlessEqualSkip(architecture, len(rules)+1), load(callAt)}
	return append(append(start, rules...), refuse)
}

func installFilter() error {
	architecture, known := architectures[runtime.GOARCH]
	if !known {
		return fmt.Errorf("there is none for %s", runtime.GOARCH)
	}
	// The other threads get no_new_privs from this one, with the filter.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	rules := filter(architecture)
	program := &unix.SockFprog{Len: uint16(len(rules)), Filter: &rules[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(program)))
	if errno != 0 {
		return errno
	}
	if thread != 0 {
		return fmt.Errorf("thread %d did not take it", thread)
	}
	return nil
}
