// Package pod is the tier that runs each sandbox in a Kubernetes pod of its own, under a RuntimeClass.
//
// The driver shares nothing with a pod but the network. It has a front make the pod, connects to the launcher
// in it, sends it the template's files, and hands the machine out only with proof that its one way out is the link.
package pod

import (
	"context"
	"fmt"
	"io"
	"runtime"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

var errSavesNothing = fault.New(fault.Unsupported, "the tier %s cannot save a sandbox", policy.Pod)

// Driver implements isolation.Driver.
type Driver struct {
	pods     isolation.Pods
	settings policy.PodSettings
	can      isolation.Abilities
	slots    *slots
	// sending has a place for each root that may be on its way at once.
	sending chan struct{}
}

// New returns the driver.
func New(host isolation.Host) *Driver {
	settings := host.Settings.Pod
	kernel := "on its node's kernel, which is no stronger than runc"
	if settings.OwnKernel {
		kernel = "with a kernel of its own"
	}
	return &Driver{
		pods: host.Pods, settings: settings, slots: &slots{count: settings.PerWorker(), taken: map[int]bool{}},
		sending: make(chan struct{}, 2*runtime.NumCPU()),
		can: isolation.Abilities{
			Boundary: fmt.Sprintf("a pod of the RuntimeClass %s, %s", settings.RuntimeClass, kernel),
			Linux:    true, Network: true, FixedMemory: true, HostKernel: !settings.OwnKernel, Remote: true,
		},
	}
}

// Abilities implements isolation.Driver.
func (d *Driver) Abilities() isolation.Abilities { return d.can }

// Prepare implements isolation.Driver.
func (d *Driver) Prepare(context.Context) error {
	switch {
	case d.pods == nil:
		return fault.New(fault.Unsupported, "it needs a cluster: install the Helm chart, as docs/pod.md says")
	case d.settings.RuntimeClass == "":
		return fault.New(fault.Unsupported, "it needs a RuntimeClass: set tiers.pod.runtime_class in the policy")
	}
	return nil
}

// Programs implements isolation.Driver. The class's runtime is out of a worker's sight.
func (d *Driver) Programs() (programs, companions []string) {
	if d.Prepare(context.Background()) != nil {
		return nil, nil
	}
	return []string{protocol.Program}, nil
}

// HostTasks implements isolation.Driver.
func (*Driver) HostTasks(guestTasks int) int { return guestTasks + protocol.SpareTasks }

// The rest of isolation.Driver is about snapshots, of which there are none.

func (*Driver) Runtime() string                 { return policy.Pod }
func (*Driver) Version() string                 { return "" }
func (*Driver) CPUFeatures() []string           { return nil }
func (d *Driver) Using(string) isolation.Driver { return d }
func (*Driver) HoldsFiles(string) bool          { return false }

func (*Driver) Snapshot(*footprint.Footprint, isolation.Shape, string, isolation.Save) error {
	return errSavesNothing
}
func (*Driver) Suspend(*footprint.Footprint, isolation.Shape, bool) error { return errSavesNothing }
func (*Driver) ExportFiles(string, io.Writer) error                       { return errSavesNothing }
