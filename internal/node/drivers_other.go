//go:build !linux

package node

import "github.com/caisson-sandbox/caisson/internal/isolation"

// NewDrivers returns none, since every tier needs Linux.
func NewDrivers(isolation.Host) map[string]isolation.Driver { return nil }
