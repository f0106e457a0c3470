// Package gvisor is the default tier: each sandbox runs on a user-space kernel
// of its own, started by runsc.
package gvisor

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/shim"
)

// Tier is this driver's name in a policy.
const Tier = "gvisor"

const (
	startTimeout = 2 * time.Minute
	logFile      = "runtime.log"
	linkSocket   = "link.sock"
	maxLog       = 4096
)

// Driver implements isolation.Driver.
type Driver struct {
	// BinDir holds runsc and gvisor-bin.
	BinDir string
	// ScratchDir is on disk, and holds the writable layers as nameless files.
	ScratchDir string
	EmptyDir   string
	Shim       *shim.Client
}

// HostTasks allows each guest task a stub process and a thread in it, and
// gVisor's kernel its own threads.
func (d *Driver) HostTasks(guestTasks int) int { return 4*guestTasks + 512 }

// Start implements isolation.Driver.
func (d *Driver) Start(place *footprint.Footprint, shape isolation.Shape, from isolation.Origin) (_ *isolation.Machine, err error) {
	bundle := d.Spec(shape)
	if from.Tar != nil {
		bundle.Annotations[tarAnnotation] = descriptorPath(tarFD)
	}
	if len(shape.Mounts) > 0 {
		if err := prepareExchange(bundle, place, from); err != nil {
			return nil, err
		}
	}
	spec, err := json.Marshal(bundle)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(place.Dir, "config.json"), spec, 0o600); err != nil {
		return nil, err
	}
	links, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: filepath.Join(place.Dir, linkSocket)})
	if err != nil {
		return nil, err
	}
	defer links.Close()
	control, theirs, err := shim.SocketPair(unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	// The guest's stdio is a pipe. It could fill a file, and runsc would chown /dev/null.
	console, stdio, err := os.Pipe()
	if err != nil {
		control.Close()
		return nil, err
	}
	defer stdio.Close()
	defer func() {
		if err != nil {
			control.Close()
			console.Close()
		}
	}()

	args := []string{"run"}
	if from.Memory {
		args = []string{"restore", "--image-path=" + from.Dir}
	}
	if from.Dir != "" {
		args = append(args, "--fs-restore-image-path="+filepath.Join(from.Dir, filesPrefix))
	}
	args = append(args, "--detach", "--bundle="+place.Dir, "--pid-file="+place.PIDFile())
	// The control socket is stdin. A snapshot holds its number in gVisor's own process, and that of
	// a --pass-fd changes with the files that a start is given.
	command := shim.Command{Cgroup: *place.Cgroup, Timeout: startTimeout, Files: []*os.File{theirs, stdio, stdio}}
	for _, path := range []string{shape.Image, shape.Agent, d.ScratchDir} {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		command.Files = append(command.Files, file)
	}
	if from.Tar != nil {
		command.Files = append(command.Files, from.Tar)
	}
	missing, userLog, err := newCallLog()
	if err != nil {
		return nil, err
	}
	defer userLog.Close()
	defer func() {
		if err != nil {
			missing.Close()
		}
	}()
	args = append(args, "--user-log="+descriptorPath(len(command.Files)))
	command.Files = append(command.Files, userLog)
	var traced *traceReader
	if from.Tracing.To != nil {
		var flag string
		if traced, flag, err = listenForTrace(place, from.Tracing); err != nil {
			return nil, err
		}
		args = append([]string{flag}, args...)
		defer func() {
			if err != nil {
				traced.Close()
			}
		}()
	}
	if err := d.runsc(place, shape, command, args...); err != nil {
		return nil, err
	}
	if from.Memory && len(shape.Mounts) == 0 {
		endGofer(place)
	}

	_ = links.SetDeadline(time.Now().Add(startTimeout)) // runsc has connected by now, but a busy host may keep this thread waiting
	link, err := links.Accept()
	if err != nil {
		return nil, fmt.Errorf("accepting the packet link: %w", err)
	}
	machine := &isolation.Machine{Control: control, Link: link, Console: console, Missing: missing}
	if traced != nil && traced.works() {
		machine.Trace = traced
	} else if traced != nil {
		traced.Close()
	}
	return machine, nil
}

// endGofer ends the file server, whose one mount a restored guest no longer
// has. What is left has neither capabilities nor a way to host files.
func endGofer(place *footprint.Footprint) {
	if gofer, err := place.OpenProcess(readState(place).GoferPID); err == nil {
		gofer.Kill()
		gofer.Close()
	}
}

// state is part of runsc's record of a machine.
type state struct {
	Status   string `json:"status"`
	GoferPID int    `json:"goferPid"`
}

// readState returns the zero value if there is no record.
func readState(place *footprint.Footprint) (s state) {
	encoded, _ := os.ReadFile(filepath.Join(place.Dir, fmt.Sprintf("%s_sandbox:%[1]s.state", place.ID)))
	_ = json.Unmarshal(encoded, &s)
	return s
}

// Flags returns runsc's global flags for a shape, but for those that name a
// machine's own files.
func (d *Driver) Flags(shape isolation.Shape) []string {
	return []string{
		"--platform=systrap",
		// With directfs, gVisor's kernel would keep capabilities and could open host files.
		"--directfs=false",
		"--overlay2=root:dir=" + descriptorPath(scratchFD),
		"--allow-rootfs-tar-annotation", "--tar-timestamp-resolution=nanoseconds",
		"--ignore-cgroups", "--in-sandbox-cgroup=v2",
		"--signal-unkillable-policy=linux",
		"--host-settings=ignore",
		// The link is a socket, which corrupts nothing.
		"--tx-checksum-offload",
		// The gateway resets them after a restore. gVisor would close them as if their stream were whole.
		"--allow-connected-on-save",
		"--gofer-network-namespace=host", // the shim's, which leads nowhere
		fmt.Sprint("--allow-suid=", shape.Sudo),
	}
}

func (d *Driver) runsc(place *footprint.Footprint, shape isolation.Shape, command shim.Command, args ...string) error {
	program := "runsc"
	if len(shape.Mounts) > 0 {
		program = VolumeRuntime
	}
	command.Argv = append([]string{filepath.Join(d.BinDir, program)}, d.Flags(shape)...)
	command.Argv = append(command.Argv, "--root="+place.Dir, "--log="+filepath.Join(place.Dir, logFile),
		"--panic-log=/proc/self/fd/2", "--network=sandbox", "--network-proxy-path="+filepath.Join(place.Dir, linkSocket))
	command.Argv = append(append(command.Argv, args...), place.ID)
	// gVisor's kernel starts as nobody, who may not be able to walk to BinDir.
	command.Dir = filepath.Join(d.BinDir, "gvisor-bin")
	command.Env = []string{"GVISOR_SIDECAR_BINARIES_DIR=/proc/self/cwd"}

	_ = os.Truncate(filepath.Join(place.Dir, logFile), 0) // so that an error is this command's; the first makes the file
	if err := d.Shim.Run(command); err != nil {
		verb := args[slices.IndexFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "-") })]
		return fmt.Errorf("runsc %s: %w: %s", verb, err, readLog(place))
	}
	return nil
}

func readLog(place *footprint.Footprint) string {
	log, err := os.Open(filepath.Join(place.Dir, logFile))
	if err != nil {
		return ""
	}
	defer log.Close()
	text, _ := io.ReadAll(io.LimitReader(log, maxLog))
	return strings.TrimSpace(string(text))
}
