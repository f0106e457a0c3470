package supervisor

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	interfaceName = "eth0"
	// tunHeaderSize is that of the virtio header before each packet.
	tunHeaderSize = 10
	// ipHeaderSize is without options.
	ipHeaderSize      = 20
	tcpChecksumOffset = 16
)

// tun is the guest's network device. It carries IP packets, as the gateway does,
// so there is no Ethernet to speak and no network card for a monitor to get wrong.
type tun struct {
	*os.File
}

func openTun(address netip.Prefix, mtu int) (*tun, error) {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(socket)
	configure := func(fd int, name string, request uint, fill func(*unix.Ifreq)) error {
		setting, _ := unix.NewIfreq(name) // the names are short
		fill(setting)
		return unix.IoctlIfreq(fd, request, setting)
	}
	flags := func(value uint16) func(*unix.Ifreq) { return func(r *unix.Ifreq) { r.SetUint16(value) } }
	inet := func(value []byte) func(*unix.Ifreq) { return func(r *unix.Ifreq) { _ = r.SetInet4Addr(value) } }
	name, _ := unix.BytePtrFromString(interfaceName)
	anywhere := unix.RawSockaddrInet4{Family: unix.AF_INET}
	err = errors.Join(
		configure(fd, interfaceName, unix.TUNSETIFF, flags(unix.IFF_TUN|unix.IFF_NO_PI|unix.IFF_VNET_HDR)),
		set("/proc/sys/net/ipv6/conf/"+interfaceName+"/disable_ipv6", "1"),
		configure(socket, interfaceName, unix.SIOCSIFMTU, func(r *unix.Ifreq) { r.SetUint32(uint32(mtu)) }),
		configure(socket, interfaceName, unix.SIOCSIFADDR, inet(address.Addr().AsSlice())),
		configure(socket, interfaceName, unix.SIOCSIFNETMASK, inet(net.CIDRMask(address.Bits(), 32))),
		configure(socket, interfaceName, unix.SIOCSIFFLAGS, flags(unix.IFF_UP)),
		configure(socket, "lo", unix.SIOCSIFFLAGS, flags(unix.IFF_UP)),
		ioctl(socket, unix.SIOCADDRT, unsafe.Pointer(&route{destination: anywhere, mask: anywhere, flags: unix.RTF_UP, device: name})),
	)
	return &tun{os.NewFile(uintptr(fd), "tun")}, err
}

// route is the kernel's struct rtentry.
type route struct {
	_                    uint64
	destination, _, mask unix.RawSockaddrInet4
	flags                uint16
	_                    [3]uint64
	device               *byte
	_                    [3]uint64
}

// deliver takes a packet after room for its header.
func (t *tun) deliver(frame []byte) {
	header, packet := frame[:tunHeaderSize], frame[tunHeaderSize:]
	clear(header)
	// The gateway computes no TCP checksum. One that is marked as still to be computed is not checked.
	if len(packet) >= ipHeaderSize && packet[9] == unix.IPPROTO_TCP {
		header[0] = unix.VIRTIO_NET_HDR_F_NEEDS_CSUM
		binary.NativeEndian.PutUint16(header[6:], uint16(packet[0]&0xf)*4)
		binary.NativeEndian.PutUint16(header[8:], tcpChecksumOffset)
	}
	_, _ = t.Write(frame) // packets may be lost
}
