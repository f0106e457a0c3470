package policy

// Images is the policy's images key. The zero value is the default.
type Images struct{}

func (*Images) reader() reader { return fields(nil) }
