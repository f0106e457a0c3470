package guest

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

func TestTheFilterAllowsItsListAndNothingElse(t *testing.T) {
	var raw []bpf.RawInstruction
	for _, each := range containerFilter() {
		raw = append(raw, bpf.RawInstruction{Op: each.Code, Jt: each.Jt, Jf: each.Jf, K: each.K})
	}
	instructions, _ := bpf.Disassemble(raw)
	machine, err := bpf.NewVM(instructions)
	must(t, err)
	check := func(wanted program, arch, call uint32, arguments ...uint32) {
		t.Helper()
		data := make([]byte, 64) // big-endian, as this machine loads it
		binary.BigEndian.PutUint32(data[callOffset:], call)
		binary.BigEndian.PutUint32(data[archOffset:], arch)
		for i, value := range arguments {
			binary.BigEndian.PutUint32(data[argumentOffset+8*i:], value)
		}
		if got, err := machine.Run(data); err != nil || uint32(got) != wanted[0].K {
			t.Errorf("call %d%v gets %#x (%v), and not %#x", call, arguments, got, err, wanted[0].K)
		}
	}

	allowed := slices.Concat(allowedCalls, allowedOnThisArch)
	for call := range uint32(1024) {
		check(refuse(unix.ENOSYS), unix.AUDIT_ARCH_I386, call)
		check(refuse(unix.ENOSYS), auditArch, call|1<<30) // x32
		switch {
		case checkedCalls[call] != nil:
		case slices.Contains(allowed, call):
			check(allow, auditArch, call)
		case call > slices.Max(allowed):
			check(refuse(unix.ENOSYS), auditArch, call)
		default:
			check(refuse(unix.EPERM), auditArch, call)
		}
	}
	check(allow, auditArch, unix.SYS_CLONE, unix.CLONE_VM|unix.CLONE_VFORK|uint32(unix.SIGCHLD))
	check(refuse(unix.EPERM), auditArch, unix.SYS_CLONE, unix.CLONE_NEWUSER|uint32(unix.SIGCHLD))
	check(allow, auditArch, unix.SYS_UNSHARE, unix.CLONE_FS)
	check(refuse(unix.EPERM), auditArch, unix.SYS_UNSHARE, unix.CLONE_NEWUSER)
	check(allow, auditArch, unix.SYS_PTRACE, unix.PTRACE_TRACEME)
	check(refuse(unix.EPERM), auditArch, unix.SYS_PTRACE, unix.PTRACE_SEIZE)
	check(allow, auditArch, unix.SYS_IOCTL, 0, unix.TCGETS)
	check(refuse(unix.EPERM), auditArch, unix.SYS_IOCTL, 0, unix.TIOCSETD)
	check(allow, auditArch, unix.SYS_SOCKET, unix.AF_INET6, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, unix.IPPROTO_TCP)
	check(allow, auditArch, unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE)
	check(refuse(unix.EPERM), auditArch, unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_SEQPACKET, 0)
	check(refuse(unix.EPROTONOSUPPORT), auditArch, unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SCTP)
	check(refuse(unix.EPROTONOSUPPORT), auditArch, unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER)
	check(refuse(unix.EAFNOSUPPORT), auditArch, unix.SYS_SOCKET, unix.AF_VSOCK, unix.SOCK_STREAM, 0)
}
