package guest

import "github.com/caisson-sandbox/caisson/internal/wire"

func dial(*wire.Stream, wire.Port) error { return wire.Errorf(wire.CodeUnsupported, "no ports") }

func resources() (wire.Resources, error) {
	return wire.Resources{}, wire.Errorf(wire.CodeUnsupported, "no metrics")
}
