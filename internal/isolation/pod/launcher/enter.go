package launcher

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	enterArgument = "enter-sandbox"
	probeTimeout  = 10 * time.Second
	openFiles     = 65536
	// noCore is the one limit that also keeps a core from a program that the node pipes them to.
	noCore = 1
)

// enter is the sandbox's first process, which becomes the guest agent. Its stdin is the worker's Control stream.
func enter(encodedBoot string) error {
	var boot protocol.Boot
	if err := json.Unmarshal([]byte(encodedBoot), &boot); err != nil {
		return err
	}
	var report protocol.Report
	err := furnish(boot)
	if err == nil {
		report, err = probe(boot)
	}
	if err != nil {
		report.Error = err.Error()
	}
	if err := errors.Join(err, unix.Close(podNetworkFD), protocol.WriteLine(os.Stdin, report)); err != nil {
		return err
	}
	program := wire.AgentDir + "/caisson-guest"
	return syscall.Exec(program, []string{
		program, "--container=pod", fmt.Sprint("--memory=", boot.Memory),
		fmt.Sprint("--read-only-root=", boot.ReadOnlyRoot), fmt.Sprint("--sudo=", boot.Sudo), fmt.Sprint("--exec-tmp=", boot.ExecTmp),
	}, []string{"HOME=/", "GOMAXPROCS=1"})
}

func furnish(boot protocol.Boot) error {
	// Nothing follows the archive until the report has gone, so the buffer takes nothing of the agent's.
	err := unpack(bufio.NewReaderSize(os.Stdin, receiveBuffer), rootDir)
	if err == nil {
		err = unpackImage(os.NewFile(agentImageFD, "the agent's image"), agentDir)
	}
	if err != nil {
		return fmt.Errorf("unpacking its files: %w", err)
	}
	return errors.Join(enterRoot(boot), unix.Sethostname([]byte("sandbox")), setLimits(boot))
}

// probe looks for a way out. It has every capability of the sandbox's user namespace, no seccomp filter, and a handle
// on the pod's network, which is more than any later process has.
func probe(boot protocol.Boot) (report protocol.Report, _ error) {
	runtime.LockOSThread() // if it does get in, the rest is tried from there
	report.Confined = errors.Is(unix.Setns(podNetworkFD, unix.CLONE_NEWNET), unix.EPERM)
	for _, address := range boot.Probes {
		if conn, err := net.DialTimeout("tcp", address.String(), probeTimeout); err == nil {
			conn.Close()
			report.Reached = append(report.Reached, address)
		}
	}
	interfaces, err := net.Interfaces()
	for _, each := range interfaces {
		if each.Flags&net.FlagUp != 0 { // Linux gives each namespace a dormant device for each kind of tunnel
			report.Interfaces = append(report.Interfaces, each.Name)
		}
	}
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // the worker knows whether it needs one
	report.BootID = strings.TrimSpace(string(bootID))
	return report, err
}

func setLimits(boot protocol.Boot) (err error) {
	for resource, most := range map[int]uint64{unix.RLIMIT_NOFILE: openFiles, unix.RLIMIT_CORE: noCore, unix.RLIMIT_FSIZE: uint64(boot.Disk)} {
		var limit syscall.Rlimit
		_ = syscall.Getrlimit(resource, &limit) // it fails only for a bad address
		limit.Max = min(limit.Max, most)
		limit.Cur = limit.Max
		err = errors.Join(err, syscall.Setrlimit(resource, &limit))
	}
	return err
}
