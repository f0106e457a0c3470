package node

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/shim"
)

const agentImage = "guest.erofs"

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
