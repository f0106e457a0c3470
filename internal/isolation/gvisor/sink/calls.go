package sink

import (
	"encoding/binary"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	syscalls "gvisor.dev/gvisor/pkg/sentry/syscalls/linux"

	"github.com/caisson-sandbox/caisson/internal/trace"
)

const (
	writing       = unix.O_WRONLY | unix.O_RDWR | unix.O_CREAT | unix.O_TRUNC
	newNamespaces = unix.CLONE_NEWNS | unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC |
		unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
	watchedCalls = "ptrace bpf unshare setns chroot pivot_root init_module finit_module delete_module kexec_load kexec_file_load reboot " +
		"swapon swapoff acct add_key request_key perf_event_open userfaultfd process_vm_readv process_vm_writev open_by_handle_at " +
		"iopl ioperm settimeofday clock_settime sethostname setdomainname syslog"
)

// call is a system call that has just been made.
type call struct {
	*kernel.Task
	name   string
	args   [6]uint64
	result int64
	errno  unix.Errno
}

// reader describes a call, and reports whether it is worth telling.
type reader func(call) (trace.Event, bool)

// readers returns them by name, since numbers differ between architectures.
func readers() map[string]reader {
	all := map[string]reader{
		"open":    func(c call) (trace.Event, bool) { return c.open(cwd(0), c.args[1]) },
		"creat":   func(c call) (trace.Event, bool) { return c.open(cwd(0), unix.O_CREAT) },
		"openat":  func(c call) (trace.Event, bool) { return c.open(at(0), c.args[2]) },
		"openat2": func(c call) (trace.Event, bool) { return c.open(at(0), c.word(2)) },

		"execve": refusedExec(cwd(0)), "execveat": refusedExec(at(0)),
		"connect": call.connect,

		"rename": change("rename", cwd(1), cwd(0)), "renameat": change("rename", at(2), at(0)), "renameat2": change("rename", at(2), at(0)),
		"unlink": change("remove", cwd(0), none), "unlinkat": change("remove", at(0), none), "rmdir": change("remove", cwd(0), none),
		"mkdir": change("mkdir", cwd(0), none), "mkdirat": change("mkdir", at(0), none),
		"link": change("link", cwd(1), cwd(0)), "linkat": change("link", at(2), at(0)),
		"symlink": change("symlink", cwd(1), text(0)), "symlinkat": change("symlink", at(1), text(0)),
		"mknod": change("mknod", cwd(0), none), "mknodat": change("mknod", at(0), none),
		"truncate": change("truncate", cwd(0).followed(), none),
		"chmod":    change("chmod", cwd(0).followed(), none), "fchmodat": change("chmod", at(0).followed(), none),
		"fchmod": change("chmod", descriptor(0), none), "fchown": change("chown", descriptor(0), none),
		"chown": change("chown", cwd(0).followed(), none), "lchown": change("chown", cwd(0), none),
		"fchownat": func(c call) (trace.Event, bool) {
			if c.args[4]&unix.AT_SYMLINK_NOFOLLOW != 0 {
				return change("chown", at(0), none)(c)
			}
			return change("chown", at(0).followed(), none)(c)
		},

		"mount": mount(cwd(1).followed(), text(0), text(2)), "umount2": mount(cwd(0).followed(), none, none),
		"fsopen": mount(none, none, text(0)), "fsmount": mount(none, none, none), "move_mount": mount(at(2), at(0), none),
		"fspick": mount(at(0), none, none), "mount_setattr": mount(at(0), none, none),
		"open_tree": cloneTree, "open_tree_attr": cloneTree,

		"clone":  func(c call) (trace.Event, bool) { return c.clone(c.args[0]) },
		"clone3": func(c call) (trace.Event, bool) { return c.clone(c.word(0)) },
	}
	for name := range strings.FieldsSeq(watchedCalls) {
		all[name] = func(c call) (trace.Event, bool) { return c.plain(trace.Watched), true }
	}
	return all
}

func (c call) event(kind trace.Kind) trace.Event {
	return trace.Event{Kind: kind, Call: c.name, Errno: uint16(c.errno)}
}

func (c call) plain(kind trace.Kind) trace.Event {
	event := c.event(kind)
	for _, arg := range c.args {
		event.Args = append(event.Args, "0x"+strconv.FormatUint(arg, 16))
	}
	return event
}

// word returns the first 64 bits of what an argument points to.
func (c call) word(arg int) uint64 {
	var word [8]byte
	_, _ = c.CopyInBytes(hostarch.Addr(c.args[arg]), word[:]) // then the call has failed too
	return binary.NativeEndian.Uint64(word[:])
}

func (c call) byAgent() bool {
	return c.Kernel().TaskSet().Root.IDOfThreadGroup(c.ThreadGroup()) == trace.AgentPID
}

func (c call) open(file operand, flags uint64) (event trace.Event, told bool) {
	// ENXIO is what a shell gets that looks for its terminal.
	if flags&writing == 0 || c.errno == unix.ENXIO || c.isJobKeeping(file) {
		return event, false
	}
	event = c.event(trace.Open)
	if c.errno == 0 {
		var stream bool
		if event.Path, stream = c.describeFile(int32(c.result)); stream {
			// Another thread could have put it in the place of the file that was opened.
			if asked := c.text(file.path); strings.HasPrefix(asked, "/dev/") || strings.HasPrefix(asked, "/proc/") {
				return event, false
			}
			event.Path = ""
		}
	}
	if event.Path == "" {
		event.Path = c.resolve(file.followed())
	}
	return event, true
}

func change(op string, file, from operand) reader {
	return func(c call) (event trace.Event, told bool) {
		// These two are how programs find out that there is nothing to do.
		if c.errno == unix.ENOENT || c.errno == unix.EEXIST || c.isJobKeeping(file) {
			return event, false
		}
		if file.path < 0 {
			if _, stream := c.describeFile(int32(c.args[file.dir])); stream {
				return event, false
			}
		}
		event = c.event(trace.Change)
		event.Call, event.Path, event.From = op, c.resolve(file), c.resolve(from)
		return event, true
	}
}

func mount(target, source, fileSystem operand) reader {
	return func(c call) (trace.Event, bool) {
		event := c.event(trace.Mount)
		event.Path, event.From, event.Type = c.resolve(target), c.resolve(source), c.resolve(fileSystem)
		return event, true
	}
}

// cloneTree is open_tree, which without the flag only opens a path.
func cloneTree(c call) (trace.Event, bool) {
	if c.args[2]&unix.OPEN_TREE_CLONE == 0 {
		return trace.Event{}, false
	}
	return mount(none, at(0), none)(c)
}

func (c call) clone(flags uint64) (trace.Event, bool) {
	if flags&newNamespaces == 0 {
		return trace.Event{}, false
	}
	return c.plain(trace.Watched), true
}

// refusedExec foresees a refusal, since gVisor loads the program after this point and has
// none for a load that fails. A program that is not found is left out: every search of PATH tries some.
func refusedExec(program operand) reader {
	return func(c call) (event trace.Event, told bool) {
		if c.errno == 0 && c.forbidsExec(program) {
			c.errno = unix.EACCES
		}
		if c.errno == 0 || c.errno == unix.ENOENT {
			return event, false
		}
		event = c.event(trace.Exec)
		event.Path, event.From = c.resolve(program.followed()), c.workingDirectory()
		event.Args, _ = c.CopyInVector(hostarch.Addr(c.args[program.path+1]), syscalls.ExecMaxElemSize, syscalls.ExecMaxTotalSize) // as many as it could read
		return event, true
	}
}

func (c call) connect() (event trace.Event, told bool) {
	address, err := syscalls.CaptureAddress(c.Task, hostarch.Addr(c.args[1]), uint32(c.args[2]))
	if err != nil || len(address) < 3 {
		return event, false
	}
	if c.errno == unix.EINPROGRESS {
		c.errno = 0
	}
	event = c.event(trace.Connect)
	withPort := func(ip []byte) string {
		host, _ := netip.AddrFromSlice(ip)
		return netip.AddrPortFrom(host.Unmap(), binary.BigEndian.Uint16(address[2:])).String()
	}
	switch family := binary.NativeEndian.Uint16(address); {
	case family == linux.AF_INET && len(address) >= 8:
		event.Path = withPort(address[4:8])
	case family == linux.AF_INET6 && len(address) >= 24:
		event.Path = withPort(address[8:24])
	case family == linux.AF_UNIX && address[2] == 0:
		event.Path = "@" + strings.TrimRight(string(address[3:]), "\x00")
	case family == linux.AF_UNIX && c.errno != unix.ENOENT: // libc looks for daemons at every look-up of a user
		name, _, _ := strings.Cut(string(address[2:]), "\x00")
		event.Path = c.absolute(linux.AT_FDCWD, name, true)
	}
	return event, event.Path != ""
}
