package gvisor

import (
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"gvisor.dev/gvisor/pkg/cpuid"

	"github.com/caisson-sandbox/caisson/internal/isolation"
)

// New returns the driver.
func New(host isolation.Host) *Driver {
	return &Driver{BinDir: host.BinDir, ScratchDir: host.ScratchDir, EmptyDir: host.EmptyDir, Shim: host.Shim}
}

// Abilities implements isolation.Driver.
func (d *Driver) Abilities() isolation.Abilities {
	return isolation.Abilities{Boundary: "gVisor's kernel", Linux: true, Network: true, Volumes: true, SavesMemory: true, SavesFiles: true, Traces: true}
}

// Prepare implements isolation.Driver. A node does not open without gVisor.
func (d *Driver) Prepare(context.Context) error { return nil }

// Runtime identifies the gVisor build, the way that this driver calls it, and
// the CPU features that a snapshot's memory may rely on.
func (d *Driver) Runtime() string {
	sum := sha256.New()
	for _, program := range []string{"runsc", "gvisor-bin/gvisor_sentry"} {
		// Hashing them would take longer than the rest of a one-shot run.
		if info, err := os.Stat(filepath.Join(d.BinDir, program)); err == nil {
			fmt.Fprintln(sum, info.Size(), info.ModTime().UnixNano())
		}
	}
	fmt.Fprintln(sum, d.Flags(isolation.Shape{}), cpuFeatures())
	_ = json.NewEncoder(sum).Encode(d.Spec(isolation.Shape{})) // a hash takes any write
	return fmt.Sprintf("%s-%x", Tier, sum.Sum(nil)[:8])
}

// Programs implements isolation.Driver.
func (d *Driver) Programs() (programs, companions []string) {
	programs = []string{"runsc"}
	helpers, _ := os.ReadDir(filepath.Join(d.BinDir, "gvisor-bin")) // a start says what is missing
	for _, helper := range helpers {
		programs = append(programs, "gvisor-bin/"+helper.Name())
	}
	return programs, []string{VolumeRuntime}
}

// Version returns that of the module that gVisor's kernel was built from, or "".
func (d *Driver) Version() string {
	build, err := buildinfo.ReadFile(filepath.Join(d.BinDir, "gvisor-bin/gvisor_sentry"))
	if err != nil {
		return ""
	}
	for _, module := range append(build.Deps, &build.Main) {
		if module.Path == "gvisor.dev/gvisor" {
			return module.Version
		}
	}
	return ""
}

// Using implements isolation.Driver.
func (d *Driver) Using(binDir string) isolation.Driver {
	other := *d
	other.BinDir = binDir
	return &other
}

// CPUFeatures implements isolation.Driver.
func (d *Driver) CPUFeatures() []string { return cpuFeatures() }

var cpuFeatures = sync.OnceValue(func() []string {
	cpuid.Initialize()
	return strings.Fields(cpuid.HostFeatureSet().FlagString())
})
