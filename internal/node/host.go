package node

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/shim"
)

const (
	agentImage = "guest.erofs"

	// memoryPerSandbox sets the default capacity. Most sandboxes stay far below
	// their limit, so the real guard is memoryReserve.
	memoryPerSandbox = 64 << 20
	// memoryReserve is the free memory below which no machine is started.
	memoryReserve = 256 << 20
)

// CheckInstallation reports a part of Caisson that is missing from binDir.
func CheckInstallation(binDir string) error {
	for _, name := range []string{shim.Program, agentImage, "runsc", "caisson-runsc", "gvisor-bin/gvisor_sentry"} {
		if _, err := os.Stat(filepath.Join(binDir, name)); err != nil {
			return fmt.Errorf("%s is missing from %s: run make build, and keep bin/ together", name, binDir)
		}
	}
	return nil
}

// CgroupLimits are the limits that need a cgroup, by the names that waive them.
var CgroupLimits = []struct {
	Name       string
	Controller cgroup.Controller
}{{"cpu", cgroup.CPU}, {"memory", cgroup.Memory}, {"processes", cgroup.PIDs}}

// Waiver lists the limits that the operator will do without where the host
// cannot enforce them. One that can be enforced always is.
type Waiver []string

// ParseWaiver checks the names of limits; "all" stands for every one.
func ParseWaiver(names []string) (Waiver, error) {
	known := []string{"all"}
	for _, limit := range CgroupLimits {
		known = append(known, limit.Name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("%q cannot be waived: name any of %s", name, strings.Join(known, ", "))
		}
	}
	return names, nil
}

// Covers reports whether the named limit is waived.
func (w Waiver) Covers(name string) bool {
	return slices.Contains(w, name) || slices.Contains(w, "all")
}

func (w Waiver) check(parent *cgroup.Parent) error {
	var names []string
	var reason error
	for _, limit := range CgroupLimits {
		if err := parent.Missing[limit.Controller]; err != nil && !w.Covers(limit.Name) {
			names, reason = append(names, limit.Name), err
		}
	}
	if reason == nil {
		return nil
	}
	list := strings.Join(names, ",")
	return fmt.Errorf("this host cannot enforce the limits on %s: %w. "+
		"\"caisson doctor\" says how to fix that; to run without them, pass --waive=%[1]s or set CAISSON_WAIVE=%[1]s", list, reason)
}

// hostMemory returns a line of /proc/meminfo in bytes, or false.
func hostMemory(name string) (int64, bool) {
	meminfo, _ := os.ReadFile("/proc/meminfo")
	_, rest, _ := bytes.Cut(meminfo, []byte(name+":"))
	var kibibytes int64
	_, err := fmt.Sscan(string(rest[:min(len(rest), 32)]), &kibibytes)
	return kibibytes << 10, err == nil
}

func defaultMaxSandboxes() int {
	total, _ := hostMemory("MemTotal")
	return max(int(total/memoryPerSandbox), 4)
}

func hostMemoryIsLow() bool {
	available, known := hostMemory("MemAvailable")
	return known && available < memoryReserve
}

// hostMemoryIsShort comes well before hostMemoryIsLow, since hibernating takes some too.
func hostMemoryIsShort() bool {
	total, _ := hostMemory("MemTotal")
	available, known := hostMemory("MemAvailable")
	return known && available < max(total/10, 2*memoryReserve)
}
