package supervisor

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	interfaceName = "eth0"
	// tunHeaderSize is that of the virtio header before each packet.
	tunHeaderSize = 10
	// These are of headers without options.
	ipHeaderSize, tcpHeaderSize = 20, 20
	tcpChecksumOffset           = 16
)

// tun is the guest's network device. It carries IP packets, as the gateway does,
// so there is no Ethernet to speak and no network card for a monitor to get wrong.
type tun struct {
	*os.File
	address netip.Addr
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
	return &tun{os.NewFile(uintptr(fd), "tun"), address.Addr()}, err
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

// challengeConnections has those to the outside reset, where a reader would wait for ever.
// The kernel answers a SYN on each with an ACK, and the new gateway that with a reset.
func (t *tun) challengeConnections() {
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table) // without it they end at their next write
		for line := range strings.Lines(string(text)) {
			const established = "01"
			fields := strings.Fields(line)
			if len(fields) < 4 || fields[3] != established {
				continue
			}
			local, remote := parseEndpoint(fields[1]), parseEndpoint(fields[2])
			if local.Addr() == t.address && remote.Addr().Is4() && remote.Addr() != t.address && !remote.Addr().IsLoopback() {
				t.deliver(append(make([]byte, tunHeaderSize), syn(remote, local)...))
			}
		}
	}
}

// parseEndpoint reads the address in words of the machine's order, and the port, both in hex.
func parseEndpoint(text string) netip.AddrPort {
	raw, _ := hex.DecodeString(strings.Replace(text, ":", "", 1))
	if len(raw)%4 != 2 {
		return netip.AddrPort{}
	}
	words, port := raw[:len(raw)-2], raw[len(raw)-2:]
	for word := range slices.Chunk(words, 4) {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	address, _ := netip.AddrFromSlice(words)
	return netip.AddrPortFrom(address.Unmap(), binary.BigEndian.Uint16(port))
}

func syn(from, to netip.AddrPort) []byte {
	const size, timeToLive, synFlag = ipHeaderSize + tcpHeaderSize, 64, 2
	packet := slices.Concat(
		[]byte{0x45, 0, 0, size, 0, 0, 0, 0, timeToLive, unix.IPPROTO_TCP, 0, 0},
		from.Addr().AsSlice(), to.Addr().AsSlice(), make([]byte, tcpHeaderSize),
	)
	var sum uint32
	for word := range slices.Chunk(packet[:ipHeaderSize], 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	binary.BigEndian.PutUint16(packet[10:], ^uint16(sum%0xffff))
	segment := packet[ipHeaderSize:]
	binary.BigEndian.PutUint16(segment, from.Port())
	binary.BigEndian.PutUint16(segment[2:], to.Port())
	segment[12], segment[13] = tcpHeaderSize/4<<4, synFlag
	return packet
}
