package egress

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

// meter holds a sandbox to its caps on bytes.
type meter struct {
	total int64
	left  atomic.Int64
	pace  *rate.Limiter
}

func (m *meter) init(caps policy.Caps, spent int64) {
	m.total = int64(caps.Total)
	m.left.Store(m.total - spent)
	m.pace = rate.NewLimiter(rate.Limit(caps.Rate), int(max(caps.Rate/10, policy.KiB)))
}

// portion returns as much of p as may move at once, which is nothing when the total is spent.
func (m *meter) portion(p []byte) []byte {
	return p[:max(0, min(int64(len(p)), int64(m.pace.Burst()), m.left.Load()))]
}

// spend counts bytes of a portion, and waits for as long as the rate demands.
func (m *meter) spend(ctx context.Context, bytes int) error {
	m.left.Add(int64(-bytes))
	return m.pace.WaitN(ctx, bytes)
}

func (g *Gateway) totalSpent(target string) *policy.Denial {
	return &policy.Denial{
		Target: target, Rule: g.network.Load().Key("limits.total"), Reason: fmt.Sprintf("the sandbox has moved its %v", policy.Size(g.meter.total)),
	}
}
