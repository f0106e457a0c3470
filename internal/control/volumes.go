package control

import (
	"context"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

type volumes struct{}

func (c *Control) openVolumes(context.Context, Config) error { return nil }

// MountRequest asks for a volume in a sandbox.
type MountRequest struct {
	Name     string `json:"name"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// resolveMounts checks what is asked for, at create and again at each resume and fork.
func (c *Control) resolveMounts(_ context.Context, _ string, _ policy.Profile, asked []MountRequest) ([]isolation.Mount, error) {
	if len(asked) > 0 {
		return nil, fault.New(fault.Invalid, "no volumes")
	}
	return nil, nil
}
