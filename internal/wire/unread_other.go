//go:build !linux

package wire

import "syscall"

// Only Linux has sessions.
func unreadBytes(syscall.Conn) int { return 0 }
