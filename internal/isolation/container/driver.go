// Package container is the tier for trusted code: each sandbox is a set of
// namespaces on the host's own kernel, started by runc.
//
// The driver makes a machine's root and network on threads that have namespaces
// of their own, and runc starts from those. Nothing is mounted on the host and
// nothing has a name, so the kernel releases it all with the last process.
package container

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/shim"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	startTimeout = 2 * time.Minute
	logFile      = "runtime.log"
	maxLog       = 4096
)

// runc's descriptors, after the guest agent's.
const (
	mountNamespaceFD = wire.ContainerOOMFD + 1 + iota
	networkNamespaceFD
)

// Driver implements isolation.Driver.
type Driver struct {
	host isolation.Host
	*shared
}

// shared is what all builds of the runtime have in common.
type shared struct {
	preparing sync.Mutex
	// These are set by a Prepare that succeeds.
	nsenter, mkfs, stage string

	images images
	blanks blanks
	users  userNamespaces
}

// New returns the driver.
func New(host isolation.Host) *Driver { return &Driver{host, new(shared)} }

// HostTasks allows for the threads of the guest agent, and of runc while it starts.
func (d *Driver) HostTasks(guestTasks int) int { return guestTasks + 256 }

// Start implements isolation.Driver.
func (d *Driver) Start(place *footprint.Footprint, shape isolation.Shape, from isolation.Origin) (_ *isolation.Machine, err error) {
	if from.Memory || len(shape.Mounts) > 0 {
		return nil, errors.New("a container has neither saved memory nor volumes")
	}
	var lent, kept []io.Closer
	defer func() {
		if err != nil {
			closeAll(kept)
		}
		go closeAll(lent) // the end of a mount namespace waits for every CPU
	}()

	var root root
	var network network
	var rootErr, networkErr error
	var making sync.WaitGroup
	making.Go(func() { network, networkErr = newNetwork() })
	root, rootErr = d.newRoot(place, shape, from)
	making.Wait()
	lent, kept = append(lent, root.namespace, network.namespace), append(kept, network.tun)
	if err := errors.Join(rootErr, networkErr); err != nil {
		return nil, err
	}

	cgroups, err := lendCgroups(place.Cgroup, root.ids)
	if err != nil {
		return nil, fmt.Errorf("preparing cgroups: %w", err)
	}
	lent = append(lent, cgroups)
	oomKills, err := place.Cgroup.OpenOOMKills()
	if err != nil {
		return nil, err
	}
	lent = append(lent, oomKills)
	control, theirs, err := shim.SocketPair(unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	lent, kept = append([]io.Closer{theirs}, lent...), append(kept, control)
	console, stdio, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	lent, kept = append([]io.Closer{stdio}, lent...), append(kept, console)

	spec, err := json.Marshal(d.spec(place.ID, shape, root.ids))
	if err == nil {
		err = os.WriteFile(filepath.Join(place.Dir, "config.json"), spec, 0o600)
	}
	if err == nil {
		err = d.runc(place, theirs, stdio, stdio, cgroups, oomKills, root.namespace, network.namespace)
	}
	if err == nil {
		err = enableJobs(place, root.ids)
	}
	if err != nil {
		return nil, err
	}
	return &isolation.Machine{Control: control, Link: link{network.tun}, Console: console}, nil
}

// runc starts the guest agent. It finds the cgroups read-only, and with --rootless then
// leaves the agent in those that the shim gave it: there are no others to clean up,
// and no move takes the kernel's global lock.
func (d *Driver) runc(place *footprint.Footprint, files ...*os.File) error {
	log := filepath.Join(place.Dir, logFile)
	err := d.host.Shim.Run(shim.Command{
		Argv: []string{
			d.nsenter, fmt.Sprint("--mount=/proc/self/fd/", mountNamespaceFD), fmt.Sprint("--net=/proc/self/fd/", networkNamespaceFD),
			filepath.Join(d.host.BinDir, program), "--rootless=true", "--root=" + place.Dir, "--log=" + log,
			"run", "--detach", "--bundle=" + place.Dir, "--pid-file=" + place.PIDFile(),
			fmt.Sprint("--preserve-fds=", mountNamespaceFD-wire.ContainerCgroupFD), place.ID,
		},
		Env: []string{"GOMAXPROCS=1"}, Cgroup: *place.Cgroup, Timeout: startTimeout, Files: files,
	})
	if err != nil {
		text, _ := os.ReadFile(log)
		return fmt.Errorf("runc run: %w: %s", err, strings.TrimSpace(string(text[:min(len(text), maxLog)])))
	}
	return nil
}

func closeAll(all []io.Closer) {
	for _, each := range all {
		each.Close()
	}
}
