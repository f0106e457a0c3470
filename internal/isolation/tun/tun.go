// Package tun is the network device of a guest whose packets Caisson reads from a kernel.
package tun

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// Name is the interface's.
const Name = "eth0"

// Open makes the interface in the calling thread's namespace.
func Open(device string) (*os.File, error) {
	fd, err := unix.Open(device, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	request, _ := unix.NewIfreq(Name) // the name is short enough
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

// Configure brings it up, with loopback, and routes everything through it.
func Configure(address netip.Prefix, gateway netip.Addr, mtu int) error {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer handle.Close()
	device, err := handle.LinkByName(Name)
	if err != nil {
		return err
	}
	const loopbackIndex = 1
	return errors.Join(
		handle.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}),
		handle.LinkSetMTU(device, mtu),
		handle.AddrAdd(device, &netlink.Addr{IPNet: &net.IPNet{IP: address.Addr().AsSlice(), Mask: net.CIDRMask(address.Bits(), 32)}}),
		handle.LinkSetUp(device),
		handle.RouteAdd(&netlink.Route{LinkIndex: device.Attrs().Index, Gw: gateway.AsSlice()}),
	)
}

// WithChecksum returns a packet in parts, with the TCP checksum that the gateway leaves out. The original stays as it is.
func WithChecksum(packet []byte) [][]byte {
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
