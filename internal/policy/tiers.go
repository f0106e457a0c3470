package policy

import "slices"

// The tiers, from the weakest boundary to the strongest.
const (
	Container = "container"
	Wasm      = "wasm"
	GVisor    = "gvisor"
	MicroVM   = "microvm"
)

// TierNames lists them all.
var TierNames = []string{Container, Wasm, GVisor, MicroVM}

func isWeaker(tier, than string) bool {
	return slices.Index(TierNames, tier) < slices.Index(TierNames, than)
}

// Tiers is the policy's tiers key: the settings of those that have any.
type Tiers struct {
	MicroVM MicroVMSettings
	Wasm    WasmSettings
}

func (t *Tiers) reader() reader {
	return fields(map[string]reader{MicroVM: t.MicroVM.reader(), Wasm: t.Wasm.reader()})
}
