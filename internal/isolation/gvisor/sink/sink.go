// Package sink runs inside gVisor's kernel, and sends the host what its trace points see.
//
// It takes the place of the stock remote sink, whose socket it uses. That one
// sends every read-only open, has no path for openat2, mount or rename, and
// silently loses any event that holds a byte which is not UTF-8.
package sink

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fd"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/seccheck"
	pb "gvisor.dev/gvisor/pkg/sentry/seccheck/points/points_go_proto"
	"gvisor.dev/gvisor/pkg/sentry/seccheck/sinks/remote/wire"

	"github.com/caisson-sandbox/caisson/internal/trace"
)

const (
	// patience is how long a call waits for the host to read, before events are dropped.
	patience   = 2 * time.Second
	sendBuffer = 208 << 10
)

// The host answers runsc's handshake with this version, and nothing else would notice a new one.
var _ = [1]struct{}{}[wire.CurrentVersion-1]

// Install must come before the kernel starts.
func Install() {
	// runsc connects the socket, and knows no other name.
	stock := seccheck.Sinks["remote"]
	stock.New = start
	seccheck.Sinks["remote"] = stock
}

type sink struct {
	seccheck.SinkDefaults
	socket *fd.FD
	// all has it send the calls that no reader takes, too.
	all bool
	// calls is indexed by number.
	calls []knownCall

	// mu is held while one waits for room, so a flood cannot starve another task. It guards the fields below.
	mu      sync.Mutex
	message []byte
	dropped uint32
	// stalled is set from a drop until the host reads again, and spares each call the wait.
	stalled bool
}

type knownCall struct {
	name string
	read reader
}

// idle is what the session is given. The sink picks its points itself, which spares
// each start the making of gVisor's table of their names.
type idle struct{ seccheck.SinkDefaults }

func (idle) Name() string { return "idle" }

func start(config map[string]any, socket *fd.FD) (seccheck.Sink, error) {
	table, found := kernel.LookupSyscallTable(abi.Linux, arch.Host)
	if socket == nil || !found {
		return nil, errors.New("the trace sink has no socket, or no table of system calls")
	}
	s := &sink{socket: socket, all: config["all"] == true, calls: make([]knownCall, table.MaxSysno()+1)}
	_ = unix.SetsockoptInt(socket.FD(), unix.SOL_SOCKET, unix.SO_SNDBUF, sendBuffer) // less only costs speed
	points, readers := []seccheck.PointReq{{Pt: seccheck.PointExecve}}, readers()
	for number, syscall := range table.Table {
		if s.calls[number] = (knownCall{syscall.Name, readers[syscall.Name]}); s.all || readers[syscall.Name] != nil {
			points = append(points, seccheck.PointReq{Pt: seccheck.GetPointForSyscall(seccheck.SyscallRawExit, number)})
		}
	}
	if err := s.write([]byte(trace.Hello)); err != nil {
		return nil, err
	}
	seccheck.Global.AppendSink(s, points)
	return idle{}, nil
}

// Name implements seccheck.Sink.
func (*sink) Name() string { return "caisson" }

// Execve implements seccheck.Sink. It is called once the program has been loaded.
func (s *sink) Execve(ctx context.Context, _ seccheck.FieldSet, info *pb.ExecveInfo) error {
	c := call{Task: kernel.TaskFromContext(ctx)}
	s.send(c.Task, trace.Event{Kind: trace.Exec, Call: "execve", Path: info.BinaryPath, From: c.workingDirectory(), Args: info.Argv})
	return nil
}

// RawSyscall implements seccheck.Sink. It is called as a system call returns.
func (s *sink) RawSyscall(ctx context.Context, _ seccheck.FieldSet, info *pb.Syscall) error {
	known := s.calls[info.Sysno]
	c := call{
		Task: kernel.TaskFromContext(ctx), name: known.name, result: info.Exit.Result, errno: unix.Errno(info.Exit.Errorno),
		args: [...]uint64{info.Arg1, info.Arg2, info.Arg3, info.Arg4, info.Arg5, info.Arg6},
	}
	var event trace.Event
	told := false
	if known.read != nil {
		event, told = known.read(c)
	}
	if !told && s.all && !c.byAgent() {
		event, told = c.plain(trace.Syscall), true
	}
	if told {
		s.send(c.Task, event)
	}
	return nil
}

func (s *sink) send(t *kernel.Task, event trace.Event) {
	tasks, credentials := t.Kernel().TaskSet().Root, t.Credentials()
	event.PID, event.UID, event.Process = uint32(tasks.IDOfThreadGroup(t.ThreadGroup())), uint32(credentials.EffectiveKUID), t.Name()
	// The agent is booting. It gives this capability up for good before it starts anything.
	if event.PID == trace.AgentPID && credentials.HasCapabilityIn(linux.CAP_SYS_ADMIN, t.Kernel().RootUserNamespace()) {
		return
	}
	if parent := t.Parent(); parent != nil {
		event.Parent = uint32(tasks.IDOfThreadGroup(parent.ThreadGroup()))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	event.Dropped = s.dropped
	s.message = event.Append(s.message[:0])
	err := s.write(s.message)
	if errors.Is(err, unix.EAGAIN) && !s.stalled {
		for deadline := time.Now().Add(patience); errors.Is(err, unix.EAGAIN) && time.Now().Before(deadline); err = s.write(s.message) {
			wait := unix.NsecToTimespec(int64(patience / 10))
			_, _ = unix.Ppoll([]unix.PollFd{{Fd: int32(s.socket.FD()), Events: unix.POLLOUT}}, &wait, nil) // the next write tells
		}
	}
	if s.stalled = err != nil; s.stalled {
		s.dropped++
	}
}

// write uses the only flags that the kernel's seccomp filter allows.
func (s *sink) write(message []byte) error {
	return unix.Sendmsg(s.socket.FD(), message, nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}
