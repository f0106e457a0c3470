//go:build cluster

package pod

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/rootfs"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// guestProgram is this test's own, and all that its template has.
	guestProgram = "/bin/guest"
	processes    = 40
)

var farAway = netip.MustParseAddrPort("192.0.2.1:80")

func init() {
	if os.Args[0] != guestProgram {
		return
	}
	switch os.Args[1] {
	case "hoard":
		for {
			_, _ = unix.Mmap(-1, 0, 4<<20, unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
		}
	case "breed":
		count := 0
		for ; count < 2*processes; count++ { // each is stopped before it has a second thread
			if _, err := syscall.ForkExec(guestProgram, []string{guestProgram, "end"}, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Ptrace: true}}); err != nil {
				fmt.Print(errors.Is(err, unix.EAGAIN) && count > 0 && count < processes)
				break
			}
		}
	case "detach":
		_, _ = syscall.ForkExec(guestProgram, []string{guestProgram, "sleep"}, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Setsid: true}})
		fallthrough
	case "sleep":
		time.Sleep(time.Hour)
	case "count":
		all, _ := filepath.Glob("/proc/[0-9]*")
		fmt.Print(len(all))
	case "dial":
		_, err := net.DialTimeout("tcp", farAway.String(), time.Minute)
		fmt.Print(err)
	}
	os.Exit(0)
}

func packTemplate(t *testing.T) string {
	self, err := os.ReadFile("/proc/self/exe")
	must(t, err)
	tree := rootfs.New(100)
	image, err := os.Create(filepath.Join(t.TempDir(), "template.erofs"))
	must(t, err)
	must(t, errors.Join(
		tree.Put(guestProgram, rootfs.NewFile(0o755, string(self))), tree.MakeBootable(), tree.AddDefaultUser(),
		rootfs.NewPacker(image).Pack(t.Context(), tree), image.Close(),
	))
	return image.Name()
}

// TestRuntimes runs the launcher under runtimes that the test cluster has no class for, with runc beside them.
func TestRuntimes(t *testing.T) {
	const inside = "CAISSON_TEST_IN_NAMESPACE"
	if os.Getenv(inside) == "" {
		out, err := exec.Command("../../../scripts/as-root.sh", "env", inside+"=1", "unshare", "--net", os.Args[0], "-test.run=^TestRuntimes$", "-test.v").CombinedOutput()
		if t.Log(string(out)); err != nil {
			t.Fatal(err)
		}
		return
	}
	shape := isolation.Shape{Image: packTemplate(t), Sudo: true, Memory: 128 << 20, Disk: 64 << 20, MilliCPUs: 1000, Processes: processes}
	refusals := map[string]string{"runc": "runs pods on their node's kernel", "runsc": "cannot cap processes"}
	for _, runtime := range []string{"runc", "runsc", "runsc --in-sandbox-cgroup=v2"} {
		t.Run(runtime, func(t *testing.T) {
			start := func(ownKernel bool) (*isolation.Machine, error) {
				settings := policy.Tiers{Pod: policy.PodSettings{RuntimeClass: "class", OwnKernel: ownKernel}}
				return New(isolation.Host{Pods: newBundle(t, runtime), Settings: settings}).Start(nil, shape, isolation.Origin{})
			}
			machine, err := start(true)
			if refusal := refusals[runtime]; refusal != "" && (err == nil || !strings.Contains(err.Error(), refusal)) {
				t.Fatalf("wanted %q, and got %v", refusal, err)
			}
			switch runtime {
			case "runsc":
				return
			case "runc":
				machine, err = start(false)
			}
			must(t, err)
			defer machine.Close()
			checkGuest(t, machine)
		})
	}
}

func checkGuest(t *testing.T, machine *isolation.Machine) {
	session, err := wire.Dial(machine.Control, time.Now().Add(time.Minute))
	if err != nil {
		t.Fatal(err, machine.LastWords())
	}
	defer session.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	must(t, session.Do(ctx, wire.Call{Request: wire.Request{Setup: &wire.Setup{MaxProcesses: processes}}}))
	run := func(what string, timeout time.Duration) (output string, exit wire.Exit) {
		must(t, session.Do(ctx, wire.Call{
			Request: wire.Request{Start: &wire.Command{Argv: []string{guestProgram, what}, User: "root", Timeout: timeout}}, Reply: &exit,
			OnMessage: func(message wire.Message) error {
				if message.Kind != wire.KindStarted {
					output += string(message.Payload)
				}
				return nil
			},
		}))
		return output, exit
	}

	go func() {
		for space := make([]byte, 256); ; {
			n, err := machine.Link.Read(space)
			if err != nil {
				return
			}
			if to, reset := refuse(space[:n]); to == farAway {
				_, _ = machine.Link.Write(reset) // the guest tells
			}
		}
	}()
	if output, _ := run("dial", 0); !strings.Contains(output, "connection refused") {
		t.Errorf("a connection did not come to the link: %s", output)
	}
	if _, exit := run("hoard", 0); exit.Limit != wire.LimitMemory {
		t.Errorf("a hoarder ended with %+v", exit)
	}
	must(t, session.Do(ctx, wire.Call{Request: wire.Request{AwaitOOM: &struct{}{}}}))
	if _, exit := run("detach", 2*time.Second); exit.Limit != wire.LimitTime {
		t.Errorf("a sleeper ended with %+v", exit)
	}
	for count := ""; count != "2"; time.Sleep(100 * time.Millisecond) { // its child goes too, or the time runs out
		count, _ = run("count", 0)
	}
	if output, _ := run("breed", 0); output != "true" {
		t.Errorf("root's processes were not capped: %q", output)
	}
}
