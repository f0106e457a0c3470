package node

import (
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/isolation/container"
	"github.com/caisson-sandbox/caisson/internal/isolation/gvisor"
	"github.com/caisson-sandbox/caisson/internal/isolation/microvm"
	"github.com/caisson-sandbox/caisson/internal/isolation/pod"
	"github.com/caisson-sandbox/caisson/internal/isolation/wasm"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// NewDrivers returns one for each tier.
func NewDrivers(host isolation.Host) map[string]isolation.Driver {
	return map[string]isolation.Driver{
		policy.GVisor: gvisor.New(host), policy.MicroVM: microvm.New(host), policy.Container: container.New(host), policy.Wasm: wasm.New(host),
		policy.Pod: pod.New(host),
	}
}
