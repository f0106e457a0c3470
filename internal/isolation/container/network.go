package container

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/isolation/tun"
)

const tunDevice = "/dev/net/tun"

// network is a namespace whose one way out is a tun device. It belongs to the host's
// user namespace, so nothing in a guest has a capability over it.
type network struct{ namespace, tun *os.File }

func newNetwork() (n network, err error) {
	n.namespace, err = inNewNamespace(unix.CLONE_NEWNET, func() (err error) {
		if n.tun, err = tun.Open(tunDevice); err != nil {
			return err
		}
		return configureNetwork()
	})
	if err != nil {
		err = fmt.Errorf("making the network: %w", err)
	}
	return n, err
}

// configureNetwork acts on the calling thread's namespace, as /proc/sys/net does.
func configureNetwork() error {
	// The guest gets no IPv6 address. The file is absent where the host has no IPv6.
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/"+tun.Name+"/disable_ipv6", []byte("1"), 0)
	return errors.Join(
		// These stand in for the capabilities that the guest's root lacks here.
		os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0),
		os.WriteFile("/proc/sys/net/ipv4/ping_group_range", fmt.Append(nil, firstID, firstID+idRanges*idsPerMachine-1), 0),
		tun.Configure(egress.Interface.Address, egress.Interface.Gateway, egress.Interface.MTU),
	)
}

// link is a tun device as a net.Conn.
type link struct{ *os.File }

func (link) LocalAddr() net.Addr  { return &net.IPAddr{IP: egress.Interface.Gateway.AsSlice()} }
func (link) RemoteAddr() net.Addr { return &net.IPAddr{IP: egress.Interface.Address.Addr().AsSlice()} }

// Write adds the TCP checksum, which the gateway leaves out and Linux checks.
func (l link) Write(packet []byte) (n int, err error) {
	raw, err := l.SyscallConn()
	if err != nil {
		return 0, err
	}
	parts := tun.WithChecksum(packet)
	closed := raw.Write(func(fd uintptr) bool {
		n, err = unix.Writev(int(fd), parts)
		return !errors.Is(err, unix.EAGAIN)
	})
	return max(n, 0), errors.Join(closed, err)
}
