package policy

import "slices"

// The tiers, from the weakest boundary to the strongest. That of a pod is its class's, so none may stand in for it.
const (
	Container = "container"
	Wasm      = "wasm"
	GVisor    = "gvisor"
	MicroVM   = "microvm"
	Pod       = "pod"
)

// TierNames lists them all.
var TierNames = []string{Container, Wasm, GVisor, MicroVM, Pod}

func isWeaker(tier, than string) bool {
	return slices.Index(TierNames, tier) < slices.Index(TierNames, than)
}

// Tiers is the policy's tiers key: the settings of those that have any.
type Tiers struct {
	MicroVM MicroVMSettings
	Wasm    WasmSettings
	Pod     PodSettings
}

func (t *Tiers) reader() reader {
	return fields(map[string]reader{MicroVM: t.MicroVM.reader(), Wasm: t.Wasm.reader(), Pod: t.Pod.reader()})
}
