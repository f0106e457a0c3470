//go:build !amd64

package microvm

// counterKHz is never called, since Prepare refuses other hosts.
func counterKHz() uint64 { return 0 }
