package launcher

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation/mounts"
	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
	"github.com/caisson-sandbox/caisson/internal/isolation/tun"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// The stage is in the container's own writable layer, which the kubelet holds to the pod's ephemeral storage.
const (
	stage = "/sandbox"
	// filesDir is the sandbox's own.
	filesDir  = stage + "/files"
	rootDir   = filesDir + "/root"
	agentDir  = filesDir + "/agent"
	procDir   = stage + "/proc"
	cgroupDir = stage + "/cgroup"
	deviceDir = stage + "/dev"
)

// The sandbox's users and groups are these of the pod's kernel. They follow those of the container tier.
const (
	firstID = 0x7ffe_0000
	idCount = 1 << 16
)

// The descriptors of the sandbox's first process, after the guest agent's.
const (
	podNetworkFD = wire.ContainerMemoryFD + 1 + iota
	agentImageFD
)

// sandbox is the launcher's ends of the guest agent's descriptors.
type sandbox struct{ agent, console *os.File }

// startSandbox keeps the calling goroutine's thread, which it moves to the sandbox's network namespace.
func startSandbox(boot protocol.Boot, link net.Conn) (s sandbox, _ error) {
	runtime.LockOSThread()
	podNetwork, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return s, err
	}
	if err := makeStage(); err != nil {
		return s, err
	}
	device, err := makeNetwork(boot)
	if err != nil {
		return s, fmt.Errorf("making its network: %w", err)
	}
	relayPackets(device, link)
	groups, err := makeCgroups(boot.Processes)
	if err != nil {
		return s, fmt.Errorf("making its cgroups: %w", err)
	}
	return startFirstProcess(boot, groups, podNetwork)
}

func makeStage() error {
	unix.Umask(0)
	err := mounts.Make(
		// The runtime's is partly covered, which keeps a user namespace from mounting one.
		mounts.New("proc", procDir, "proc", mounts.Inert, ""),
		mounts.New("dev", deviceDir, "tmpfs", unix.MS_NOSUID|unix.MS_NOEXEC, "mode=700,size=64k"),
	)
	if err != nil {
		return err
	}
	return errors.Join(os.Mkdir(filesDir, 0o755), os.Chown(filesDir, firstID, firstID))
}

// makeNetwork gives the thread a namespace whose one way out is a tun device. It belongs to the pod's
// user namespace, so nothing in the sandbox has a capability over it.
func makeNetwork(boot protocol.Boot) (*os.File, error) {
	const path = deviceDir + "/tun"
	if err := errors.Join(unix.Mknod(path, unix.S_IFCHR|0o600, int(unix.Mkdev(10, 200))), unix.Unshare(unix.CLONE_NEWNET)); err != nil {
		return nil, err
	}
	device, err := tun.Open(path)
	if err != nil {
		return nil, fmt.Errorf("opening a tun device: %w", err)
	}
	// Not every kernel has these. The last two stand in for capabilities that the guest's root lacks.
	_ = set(procDir+"/sys/net/ipv6/conf/"+tun.Name+"/disable_ipv6", "1")
	_ = set(procDir+"/sys/net/ipv4/ip_unprivileged_port_start", "0")
	_ = set(procDir+"/sys/net/ipv4/ping_group_range", fmt.Sprint(firstID, firstID+idCount-1))
	return device, tun.Configure(boot.Address, boot.Gateway, boot.MTU)
}

// set writes to a file of the kernel's.
func set(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

func socketPair() (ours, theirs *os.File, _ error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = unix.SetNonblock(pair[0], true)
	}
	if err != nil {
		return nil, nil, err
	}
	_ = unix.SetsockoptInt(pair[0], unix.SOL_SOCKET, unix.SO_SNDBUF, 4*receiveBuffer) // the kernel may cap it
	return os.NewFile(uintptr(pair[0]), "sandbox"), os.NewFile(uintptr(pair[1]), "launcher"), nil
}

// startFirstProcess leaves what is open after a failure to the end of the pod.
func startFirstProcess(boot protocol.Boot, groups cgroups, podNetwork *os.File) (s sandbox, _ error) {
	self, err := os.Executable()
	if err != nil {
		return s, err
	}
	var agentImage, agent, stdio *os.File
	// The agent is of the pod's own image. A worker chooses no program that runs before the seccomp filter.
	if agentImage, err = os.Open(filepath.Join(filepath.Dir(self), "guest.erofs")); err == nil {
		s.agent, agent, err = socketPair()
	}
	if err == nil {
		s.console, stdio, err = os.Pipe()
	}
	if err != nil {
		return s, err
	}
	files := []*os.File{
		agent, stdio, stdio, wire.ContainerCgroupFD: groups.dir, wire.ContainerOOMFD: groups.oomKills,
		wire.ContainerMemoryFD: groups.memory, podNetworkFD: podNetwork, agentImageFD: agentImage,
	}
	encoded, _ := json.Marshal(boot) // it is plain data
	ids := []syscall.SysProcIDMap{{HostID: firstID, Size: idCount}}
	first, err := os.StartProcess(self, []string{protocol.Program, enterArgument, string(encoded)}, &os.ProcAttr{
		Env: []string{"GOMAXPROCS=1"}, Files: files,
		Sys: &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
			UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: true, Credential: &syscall.Credential{}, Setsid: true,
		},
	})
	for _, file := range files {
		file.Close()
	}
	if err != nil {
		return s, fmt.Errorf("making its user namespace: %w", err)
	}
	// It waits for the template's files, which are relayed only after this.
	if err := groups.add(first.Pid); err != nil {
		return s, fmt.Errorf("joining its cgroup: %w", err)
	}
	return s, nil
}
