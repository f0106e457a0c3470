package policy

// Volumes is the policy's volumes key. The zero value is the default.
type Volumes struct{}

func (*Volumes) reader() reader { return fields(nil) }
