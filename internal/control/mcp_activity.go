package control

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/report"
)

// afterListing is how long a scan watches a server that has answered, for what it does in the background.
const afterListing = 500 * time.Millisecond

// mcpActivity is what a scanned server did.
type mcpActivity struct {
	// Activity starts with its own code, and Installation is that of its packages.
	Activity     *report.Report `json:"activity,omitempty"`
	Installation *report.Report `json:"installation,omitempty"`
	// Listening has the TCP ports that it opened, in its guest's words.
	Listening []uint16 `json:"listening,omitempty"`
}

func (h *mcpHost) listening(ctx context.Context) (ports []uint16) {
	g := h.current.Load()
	if g == nil {
		return nil
	}
	select {
	case <-time.After(afterListing):
	case <-ctx.Done():
	}
	var tables bytes.Buffer
	for _, name := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		_ = g.fetch(ctx, name, &tables, policy.MiB) // there may be no IPv6
	}
	for row := range strings.Lines(tables.String()) {
		const listens = "0A"
		if fields := strings.Fields(row); len(fields) > 3 && fields[3] == listens {
			_, digits, _ := strings.Cut(fields[1], ":")
			if port, err := strconv.ParseUint(digits, 16, 16); err == nil {
				ports = append(ports, uint16(port))
			}
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

func (h *mcpHost) readActivity(ctx context.Context, into *mcpActivity) error {
	var err error
	if into.Activity, err = h.reportFrom(ctx, h.ranIn, "mcp.start"); err == nil {
		into.Installation, err = h.reportFrom(ctx, h.installedIn, "mcp.install")
	}
	return h.public(err)
}

func (h *mcpHost) reportFrom(ctx context.Context, sandbox, first string) (*report.Report, error) {
	if sandbox == "" {
		return nil, nil
	}
	made, err := h.control.Activity(ctx, sandbox, first)
	return &made, err
}

// Activity sums up a sandbox from an action on. What came before is Caisson's own copying. No door offers it.
func (c *Control) Activity(ctx context.Context, sandbox, first string) (report.Report, error) {
	if c.isWorker() {
		if err := c.audit.Flush(ctx); err != nil {
			return report.Report{}, err
		}
		return c.worker.Fronts.Activity(ctx, sandbox, first)
	}
	var builder report.Builder
	begun := false
	err := c.audit.Scan(sandbox, func(event audit.Stored) {
		if begun = begun || event.Action == first; begun || strings.HasPrefix(event.Action, "sandbox.") {
			builder.Add(event)
		}
	})
	return builder.Finish(false), err
}
