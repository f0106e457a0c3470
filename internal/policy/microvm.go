package policy

// MicroVMSettings is tiers.microvm. The zero value is the default.
type MicroVMSettings struct{}

func (*MicroVMSettings) reader() reader { return fields(nil) }
