//go:build linux

package shim

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/footprint"
)

const (
	serverFD = 3
	lockFD   = 4
	// watchInterval is how late a frozen sandbox may be removed after its deadline.
	watchInterval = 250 * time.Millisecond
	busyInterval  = 20 * time.Millisecond
)

// Main is the shim process.
func Main(args []string) error {
	var link Link
	if len(args) != 2 || json.Unmarshal([]byte(args[1]), &link) != nil {
		return errors.New("caisson starts this program; it is not for running by hand")
	}
	// On cgroup v1 a thread joins a sandbox's cgroup and then ends. The main one cannot.
	runtime.LockOSThread()
	unix.CloseOnExec(serverFD)
	unix.CloseOnExec(lockFD)
	// A service manager signals every process at once, and the watchdog must be last.
	signal.Notify(make(chan os.Signal, 1), unix.SIGTERM, unix.SIGINT, unix.SIGHUP)

	err := errors.Join(unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), addInterface(link))
	report(serverFD, err)
	if err != nil {
		return err
	}
	l := &launcher{waiting: map[int]chan unix.WaitStatus{}}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		for range exits {
			l.reap()
		}
	}()
	l.serve()
	return watch(args[0], l)
}

// watch takes over from a server that has ended. It stays until a new server
// has taken the frozen sandboxes, or their deadlines have passed.
func watch(nodeDir string, l *launcher) error {
	// A runtime that is still starting has not recorded its process yet, and one that is saving
	// must not be frozen. The other guests do not wait for those.
	for busy := l.busy(); len(busy) > 0; busy = l.busy() {
		_, _ = footprint.SecureAll(slices.DeleteFunc(footprint.List(nodeDir), func(f *footprint.Footprint) bool {
			return slices.ContainsFunc(busy, func(command string) bool { return strings.Contains(command, f.ID) })
		})) // Secure tries again
		time.Sleep(busyInterval)
	}
	frozen, err := footprint.Secure(nodeDir)
	l.reap()
	unix.Close(lockFD)
	unix.Close(serverFD)
	for frozen > 0 {
		time.Sleep(watchInterval)
		lock, lockErr := footprint.TryLock(nodeDir)
		if lockErr != nil {
			return err
		}
		frozen, err = footprint.Secure(nodeDir)
		lock.Close()
	}
	return err
}

func addInterface(link Link) error {
	// A bridge with no ports is the one kind of idle interface that every kernel has.
	device := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "eth0", MTU: link.MTU, TxQLen: -1}}
	if err := netlink.LinkAdd(device); err != nil {
		return fmt.Errorf("adding a network interface: %w", err)
	}
	// The guest gets no IPv6 address. The file is absent where the host has no IPv6.
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", []byte("1"), 0)
	address := &net.IPNet{IP: link.Address.Addr().AsSlice(), Mask: net.CIDRMask(link.Address.Bits(), 32)}
	return errors.Join(
		netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}),
		netlink.AddrAdd(device, &netlink.Addr{IPNet: address}),
		netlink.LinkSetUp(device),
		netlink.RouteAdd(&netlink.Route{LinkIndex: device.Index, Gw: link.Gateway.AsSlice()}),
	)
}

func report(fd int, err error) {
	outcome := success
	if err != nil {
		outcome = err.Error()
	}
	_ = unix.Send(fd, []byte(outcome), unix.MSG_NOSIGNAL) // the server may be gone
}

type launcher struct {
	// running holds the line of each *Command that has not ended.
	running sync.Map

	// mu is held across a fork, so that no child is reaped before it is known.
	mu      sync.Mutex
	waiting map[int]chan unix.WaitStatus
}

// serve returns when the server has ended.
func (l *launcher) serve() {
	request, rights := make([]byte, 64<<10), make([]byte, unix.CmsgSpace(16*4))
	for {
		n, rightsSize, _, _, err := unix.Recvmsg(serverFD, request, rights, unix.MSG_CMSG_CLOEXEC)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		messages, _ := unix.ParseSocketControlMessage(rights[:max(rightsSize, 0)])
		if err != nil || len(messages) == 0 {
			return
		}
		fds, _ := unix.ParseUnixRights(&messages[0])
		var command Command
		err = json.Unmarshal(request[:n], &command)
		l.running.Store(&command, strings.Join(command.Argv, " "))
		go func() {
			defer l.running.Delete(&command)
			if err == nil {
				err = l.run(command, fds[1:])
			}
			report(fds[0], err)
			for _, fd := range fds {
				unix.Close(fd)
			}
		}()
	}
}

func (l *launcher) busy() (commands []string) {
	for _, command := range l.running.Range {
		commands = append(commands, command.(string))
	}
	return commands
}

func (l *launcher) run(command Command, fds []int) error {
	attr := syscall.ProcAttr{Dir: command.Dir, Env: command.Env}
	for _, fd := range fds {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	var pid int
	exited, started := make(chan unix.WaitStatus, 1), make(chan error)
	go func() {
		runtime.LockOSThread() // for good: the thread must end with this goroutine
		l.mu.Lock()
		defer l.mu.Unlock()
		var err error
		if pid, err = command.Cgroup.ForkExec(command.Argv[0], command.Argv, attr); err == nil {
			l.waiting[pid] = exited
			// If the host itself runs out of memory, a sandbox must go before the server does.
			_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte("1000"), 0)
		}
		started <- err
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("starting %s: %w", command.Argv[0], err)
	}
	overdue := time.AfterFunc(command.Timeout, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.waiting[pid] == exited {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	})
	status := <-exited
	switch {
	case !overdue.Stop():
		return fmt.Errorf("it took more than %s", command.Timeout)
	case status.Signaled():
		return fmt.Errorf("signal: %s", status.Signal())
	case status.ExitStatus() != 0:
		return fmt.Errorf("exit status %d", status.ExitStatus())
	}
	return nil
}

func (l *launcher) reap() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if pid <= 0 && !errors.Is(err, unix.EINTR) {
			return
		}
		if exited, ok := l.waiting[pid]; ok {
			delete(l.waiting, pid)
			exited <- status
		}
	}
}
