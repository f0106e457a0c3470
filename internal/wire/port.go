package wire

// Port is a TCP port of the guest.
type Port struct {
	Number uint16 `json:"number"`
}

// Resources is what a guest says that it uses.
type Resources struct {
	DiskUsed int64 `json:"diskUsed"`
}
