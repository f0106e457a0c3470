package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/channel"
)

// VsockVariable is set on the kernel's command line by a monitor that has no serial ports.
const VsockVariable = "caisson_vsock"

type stream interface {
	io.ReadWriteCloser
	SetDeadline(time.Time) error
}

// port gives one stream after another. Its deadline is that of accept.
type port interface {
	accept() (stream, error)
	SetDeadline(time.Time) error
}

func openPorts() (_ map[channel.Port]port, err error) {
	open, ports := openSerial, map[channel.Port]port{}
	if os.Getenv(VsockVariable) != "" {
		open = listenVsock
	}
	for _, number := range channel.Ports {
		if ports[number], err = open(number); err != nil {
			return nil, err
		}
	}
	return ports, nil
}

// serialPort is one endless stream, whichever host is at its other end.
type serialPort struct{ *os.File }

func openSerial(number channel.Port) (port, error) {
	// The device announces its ports some time after it is found. The host gives up if it never does.
	for ; ; time.Sleep(time.Millisecond) {
		if paths, _ := filepath.Glob(fmt.Sprint("/dev/vport*p", number)); len(paths) > 0 {
			fd, err := unix.Open(paths[0], unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
			if !errors.Is(err, unix.ENXIO) {
				return serialPort{os.NewFile(uintptr(fd), paths[0])}, err
			}
		}
	}
}

func (p serialPort) accept() (stream, error) { return p, nil }

func (serialPort) Close() error { return nil }

// Read waits while no host is connected, which the kernel reports as the end.
func (p serialPort) Read(into []byte) (n int, err error) {
	raw, _ := p.SyscallConn() // fails only for a nil file
	expired := raw.Read(func(fd uintptr) bool {
		n, err = unix.Read(int(fd), into)
		return n != 0 && !errors.Is(err, unix.EAGAIN)
	})
	return max(n, 0), cmp.Or(expired, err)
}

type vsockPort struct{ *os.File }

func listenVsock(number channel.Port) (port, error) {
	fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	err = errors.Join(unix.Bind(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: uint32(number)}), unix.Listen(fd, 16))
	return vsockPort{os.NewFile(uintptr(fd), "vsock")}, err
}

func (p vsockPort) accept() (stream, error) {
	raw, _ := p.SyscallConn() // fails only for a nil file
	var conn int
	var err error
	expired := raw.Read(func(fd uintptr) bool {
		conn, _, err = unix.Accept4(int(fd), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		return !errors.Is(err, unix.EAGAIN)
	})
	if err = cmp.Or(expired, err); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(conn), "vsock"), nil
}
