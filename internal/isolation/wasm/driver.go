// Package wasm is a tier.
package wasm

import (
	"context"
	"errors"

	"github.com/caisson-sandbox/caisson/internal/isolation"
)

// Driver implements isolation.Driver.
type Driver struct{ isolation.Driver }

// New returns the driver.
func New(isolation.Host) *Driver { return new(Driver) }

// Abilities implements isolation.Driver.
func (*Driver) Abilities() isolation.Abilities { return isolation.Abilities{} }

// Prepare implements isolation.Driver.
func (*Driver) Prepare(context.Context) error { return errors.New("it is not built") }
