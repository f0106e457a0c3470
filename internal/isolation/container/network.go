package container

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/caisson-sandbox/caisson/internal/egress"
)

const (
	tunDevice     = "/dev/net/tun"
	interfaceName = "eth0"
)

// network is a namespace whose one way out is a tun device. It belongs to the host's
// user namespace, so nothing in a guest has a capability over it.
type network struct{ namespace, tun *os.File }

func newNetwork() (n network, err error) {
	n.namespace, err = inNewNamespace(unix.CLONE_NEWNET, func() (err error) {
		if n.tun, err = openTun(); err != nil {
			return err
		}
		return configureNetwork()
	})
	if err != nil {
		err = fmt.Errorf("making the network: %w", err)
	}
	return n, err
}

func openTun() (*os.File, error) {
	fd, err := unix.Open(tunDevice, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	request, _ := unix.NewIfreq(interfaceName) // the name is short enough
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	if err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err == nil {
		// It then goes with the namespace, in the background. Else a close would wait for that.
		err = unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1)
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "tun"), nil
}

// configureNetwork acts on the calling thread's namespace, as /proc/sys/net does.
func configureNetwork() error {
	// The guest gets no IPv6 address. The file is absent where the host has no IPv6.
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/"+interfaceName+"/disable_ipv6", []byte("1"), 0)
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer handle.Close()
	device, err := handle.LinkByName(interfaceName)
	if err != nil {
		return err
	}
	const loopbackIndex = 1
	wanted := egress.Interface
	address := &net.IPNet{IP: wanted.Address.Addr().AsSlice(), Mask: net.CIDRMask(wanted.Address.Bits(), 32)}
	return errors.Join(
		// These stand in for the capabilities that the guest's root lacks here.
		os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0),
		os.WriteFile("/proc/sys/net/ipv4/ping_group_range", fmt.Append(nil, firstID, firstID+idRanges*idsPerMachine-1), 0),
		handle.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}),
		handle.LinkSetMTU(device, wanted.MTU),
		handle.AddrAdd(device, &netlink.Addr{IPNet: address}),
		handle.LinkSetUp(device),
		handle.RouteAdd(&netlink.Route{LinkIndex: device.Attrs().Index, Gw: wanted.Gateway.AsSlice()}),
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
	parts := withChecksum(packet)
	closed := raw.Write(func(fd uintptr) bool {
		n, err = unix.Writev(int(fd), parts)
		return !errors.Is(err, unix.EAGAIN)
	})
	return max(n, 0), errors.Join(closed, err)
}

// withChecksum returns a packet in parts, and leaves the original as it is.
func withChecksum(packet []byte) [][]byte {
	ip := header.IPv4(packet)
	if !ip.IsValid(len(packet)) || ip.TransportProtocol() != header.TCPProtocolNumber || len(ip.Payload()) < header.TCPMinimumSize {
		return [][]byte{packet}
	}
	start := int(ip.HeaderLength())
	field := start + header.TCPChecksumOffset
	rest := packet[field+checksum.Size : ip.TotalLength()]
	sum := header.PseudoHeaderChecksum(header.TCPProtocolNumber, ip.SourceAddress(), ip.DestinationAddress(), ip.PayloadLength())
	sum = checksum.Checksum(rest, checksum.Checksum(packet[start:field], sum))
	return [][]byte{packet[:field], binary.BigEndian.AppendUint16(nil, ^sum), rest}
}
