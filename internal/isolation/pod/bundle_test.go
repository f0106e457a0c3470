//go:build cluster

package pod

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
)

// bundle stands in for Kubernetes. It runs one launcher with an OCI runtime, at the far end of a veth pair.
type bundle struct {
	t            *testing.T
	bin, dir, id string
	runtime      []string
}

func newBundle(t *testing.T, runtime string) *bundle {
	bin, err := filepath.Abs("../../../bin")
	must(t, err)
	return &bundle{t, bin, t.TempDir(), fmt.Sprint("caisson-test-pod-", os.Getpid()), strings.Fields(runtime)}
}

func (b *bundle) run(args ...string) error {
	command := exec.Command(filepath.Join(b.bin, b.runtime[0]), append(append([]string{"--root=" + b.dir + "/state"}, b.runtime[1:]...), args...)...)
	command.Stderr = os.Stderr
	return command.Run()
}

// network returns the path of a namespace, which a process holds.
func (b *bundle) network() string {
	holder := exec.Command("sleep", "600")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	must(b.t, holder.Start())
	b.t.Cleanup(func() { _, _ = holder.Process.Kill(), holder.Wait() })
	must(b.t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "pod"}, PeerName: "eth0", PeerNamespace: netlink.NsPid(holder.Process.Pid)}))
	inside, err := netns.GetFromPid(holder.Process.Pid)
	must(b.t, err)
	defer inside.Close()
	for name, end := range map[string]struct {
		in      netns.NsHandle
		address string
	}{"pod": {netns.None(), "10.99.0.1/24"}, "eth0": {inside, "10.99.0.2/24"}} {
		handle, err := netlink.NewHandleAt(end.in, unix.NETLINK_ROUTE)
		must(b.t, err)
		link, err := handle.LinkByName(name)
		must(b.t, err)
		address, _ := netlink.ParseAddr(end.address)
		must(b.t, errors.Join(handle.AddrAdd(link, address), handle.LinkSetUp(link)))
		handle.Close()
	}
	return fmt.Sprintf("/proc/%d/ns/net", holder.Process.Pid)
}

func (b *bundle) Create(_ context.Context, order isolation.PodOrder) error {
	must(b.t, os.Mkdir(b.dir+"/root", 0o755))
	must(b.t, exec.Command("cp", b.bin+"/"+protocol.Program, b.bin+"/guest.erofs", b.dir+"/root").Run())
	var capabilities []string
	for _, name := range protocol.Capabilities {
		capabilities = append(capabilities, "CAP_"+name)
	}
	spec, err := json.Marshal(specs.Spec{
		Version: specs.Version, Root: &specs.Root{Path: "root"},
		Process: &specs.Process{
			Args: []string{"/" + protocol.Program}, Cwd: "/",
			Env: []string{
				fmt.Sprintf("%s=%x", protocol.SeedVariable, order.Seed), fmt.Sprintf("%s=%x", protocol.WorkerKeyVariable, []byte(order.WorkerKey)),
				protocol.PatienceVariable + "=1m",
			},
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc"}, {Destination: "/dev", Type: "tmpfs"},
			{Destination: "/sys", Type: "sysfs", Options: []string{"ro"}}, {Destination: "/sys/fs/cgroup", Type: "cgroup", Options: []string{"ro"}},
		},
		Linux: &specs.Linux{
			CgroupsPath: b.id, MaskedPaths: []string{"/proc/kcore"}, ReadonlyPaths: []string{"/proc/sys"},
			Resources: &specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: new(order.Memory + 256<<20)}},
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
				{Type: specs.CgroupNamespace}, {Type: specs.NetworkNamespace, Path: b.network()},
			},
		},
	})
	must(b.t, err)
	return errors.Join(os.WriteFile(b.dir+"/config.json", spec, 0o600), b.run("run", "--detach", "--bundle="+b.dir, b.id))
}

func (b *bundle) Status(context.Context, isolation.PodID) (isolation.PodStatus, error) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return isolation.PodStatus{Address: netip.AddrPortFrom(netip.MustParseAddr("10.99.0.2"), protocol.Port), NodeBootID: strings.TrimSpace(string(bootID))}, err
}

func (b *bundle) Delete(context.Context, isolation.PodID) error {
	err := errors.Join(b.run("delete", "--force", b.id), netlink.LinkDel(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "pod"}}))
	_ = unix.Unmount(b.dir+"/state/null-netns", unix.MNT_DETACH) // runsc leaves it
	if err != nil {
		b.t.Error(err)
	}
	return err
}
