// Package supervisor is the first process of a microVM. It gives the guest agent
// what a container runtime would, joins it to the host, and stops it for snapshots.
//
// Like the agent it is no boundary: the host trusts nothing that it says.
package supervisor

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/channel"
	"github.com/caisson-sandbox/caisson/internal/isolation/mounts"
)

// Path is this program's in the initramfs, and ModuleDir holds modules in the order of loading.
const (
	Path      = "/init"
	ModuleDir = "/modules"
)

type supervisor struct {
	ports   map[channel.Port]port
	sandbox *sandbox
	relay   *relay
}

// Main returns only on failure, which ends the machine.
func Main(args []string) error {
	if os.Getpid() != 1 {
		return errors.New("this program runs only as the first process of a microVM")
	}
	if len(args) > 0 && args[0] == enterArgument {
		return enter(args[1:])
	}
	runtime.GOMAXPROCS(1)
	if err := prepareKernel(); err != nil {
		return err
	}
	ports, err := openPorts()
	if err != nil {
		return fmt.Errorf("opening the ports to the host: %w", err)
	}
	s := &supervisor{ports: ports}
	for {
		conn, err := ports[channel.Orders].accept()
		if err != nil {
			return err
		}
		s.serve(conn)
		conn.Close()
	}
}

func prepareKernel() error {
	err := mounts.Make(
		mounts.New("devtmpfs", "/dev", "devtmpfs", 0, ""), mounts.New("proc", "/proc", "proc", 0, ""),
		mounts.New("sysfs", "/sys", "sysfs", 0, ""), mounts.New("cgroup2", cgroupRoot, "cgroup2", 0, ""),
	)
	if err != nil {
		return err
	}
	modules, _ := filepath.Glob(ModuleDir + "/*")
	for _, path := range modules {
		image, err := os.ReadFile(path)
		if err == nil {
			err = unix.InitModule(image, "")
		}
		if err != nil {
			return fmt.Errorf("loading %s: %w", path, err)
		}
	}
	return errors.Join(os.RemoveAll(ModuleDir), set("/proc/sys/kernel/modules_disabled", "1"))
}

func set(path, value string) error { return os.WriteFile(path, []byte(value), 0) }

func (s *supervisor) serve(conn stream) {
	for in := bufio.NewReaderSize(conn, channel.MaxLine); ; {
		line, err := in.ReadSlice('\n')
		if err != nil {
			return
		}
		var order channel.Order
		if json.Unmarshal(line, &order) != nil {
			continue // a host died as it wrote
		}
		answer := channel.Answer{ID: order.ID}
		if answer.Sent, err = s.obey(order); err != nil {
			answer.Error = err.Error()
		}
		encoded, _ := json.Marshal(answer)
		if _, err := fmt.Fprintf(conn, "\n%s\n", encoded); err != nil {
			return
		}
	}
}

func (s *supervisor) obey(order channel.Order) (sent int64, err error) {
	if order.Resume != nil {
		if err := renew(*order.Resume); err != nil {
			return 0, err
		}
	}
	if order.Boot != nil {
		if s.sandbox, err = startSandbox(*order.Boot); err != nil {
			return 0, err
		}
		s.relay = startRelay(s.sandbox.agent, s.sandbox.tun)
	}
	switch {
	case s.relay == nil:
	case order.Detach:
		s.relay.detach()
	case order.Hold != nil:
		return s.hold(order)
	case order.Resume != nil:
		return 0, s.resume(order)
	}
	return 0, nil
}

func (s *supervisor) hold(order channel.Order) (sent int64, err error) {
	if order.Hold.Orphaned {
		s.relay.abandon()
	} else if err := s.relay.awaitInput(order.Hold.Sent, order.Patience); err != nil {
		return 0, err
	}
	if err := s.sandbox.freeze(order.Patience); err != nil {
		return 0, err
	}
	unix.Sync()
	return s.relay.holdOutput(order.Patience)
}

func (s *supervisor) resume(order channel.Order) error {
	if token := order.Resume.Token; token != "" {
		if err := s.relay.attach(s.ports, token, order.Patience); err != nil {
			return fmt.Errorf("connecting to the host: %w", err)
		}
	}
	s.relay.releaseOutput()
	return s.sandbox.thaw()
}

// renew keeps the copies of one snapshot from sharing random numbers and a stopped clock.
func renew(with channel.Resume) error {
	now := unix.NsecToTimespec(with.Now.UnixNano())
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return fmt.Errorf("setting the clock: %w", err)
	}
	random, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(random)
	pool := binary.NativeEndian.AppendUint32(nil, uint32(8*len(with.Entropy)))
	pool = append(binary.NativeEndian.AppendUint32(pool, uint32(len(with.Entropy))), with.Entropy...)
	if err := ioctl(random, unix.RNDADDENTROPY, unsafe.Pointer(&pool[0])); err != nil {
		return fmt.Errorf("adding entropy: %w", err)
	}
	// What is added is otherwise not used for up to a minute.
	return ioctl(random, unix.RNDRESEEDCRNG, nil)
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}
