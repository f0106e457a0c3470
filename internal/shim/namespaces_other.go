//go:build !linux

package shim

import "syscall"

// Only Linux has a shim to start.
func namespaces() *syscall.SysProcAttr { return nil }
