package policy

// WasmSettings is tiers.wasm. The zero value is the default.
type WasmSettings struct{}

func (*WasmSettings) reader() reader { return fields(nil) }
