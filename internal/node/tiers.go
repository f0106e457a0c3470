package node

import (
	"context"
	"errors"
	"math"
	"runtime"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Abilities returns those of a tier.
func (n *Node) Abilities(tier string) isolation.Abilities { return n.drivers[tier].Abilities() }

// prepareTier fails if a tier cannot run here. No other ever takes its place.
func (n *Node) prepareTier(ctx context.Context, tier string) error {
	err := n.drivers[tier].Prepare(ctx)
	if err == nil || ctx.Err() != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	reason := "\"caisson doctor\" on the server says why"
	if known, ok := fault.As(err); ok {
		reason = known.Message
	}
	return errors.Join(fault.New(fault.Unsupported, "the tier %s is not available on this server: %s", tier, reason), err)
}

// lacks returns the error for what a tier cannot do.
func lacks(tier, what string) error {
	return fault.New(fault.Unsupported, "the tier %s cannot %s", tier, what)
}

func savesNoMemory(tier string) string { return "the tier " + tier + " pauses to disk only" }

func (n *Node) shapeOf(profile policy.Profile) isolation.Shape {
	shape := isolation.Shape{
		Tier: profile.Tier, ReadOnlyRoot: profile.ReadOnlyRoot, Sudo: profile.Sudo, ExecTmp: profile.ExecTmp,
		Disk: int64(profile.Limits.Disk),
		// gVisor shows no fewer than two, so smaller limits share that shape.
		CPUs: max(2, min(int(math.Ceil(profile.Limits.CPUs)), runtime.NumCPU())),
	}
	can := n.Abilities(profile.Tier)
	if can.FixedMemory {
		shape.Memory = int64(profile.Limits.Memory)
	}
	if can.Remote {
		shape.MilliCPUs, shape.Processes = int64(math.Round(profile.Limits.CPUs*1000)), profile.Limits.Processes
	}
	return shape
}

// memoryCap returns that of a machine's cgroup.
func (n *Node) memoryCap(tier string, limit policy.Size) policy.Size {
	return limit + policy.Size(n.Abilities(tier).MemoryOverhead)
}

// patience returns the time that a machine is allowed for what takes others so long.
func (m *machine) patience(usual time.Duration) time.Duration {
	return usual * time.Duration(max(1, m.driver.Abilities().Slowness))
}
