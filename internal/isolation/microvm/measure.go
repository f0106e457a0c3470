package microvm

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"
)

// BareBoot is what Firecracker publishes figures for: one CPU, 128 MiB, and nothing but a first process.
type BareBoot struct {
	// Took runs from the start of the monitor's jail to the first process's answer.
	Took time.Duration
	// Overhead is the monitor's resident memory, less the guest's.
	Overhead int64
}

// MeasureBoot boots such a guest and ends it. Call Prepare first.
func (d *Driver) MeasureBoot(ctx context.Context) (boot BareBoot, err error) {
	var mappings []byte
	var unread error
	boot.Took, err = d.probe(ctx, d.tools(), func(v *vm) { mappings, unread = os.ReadFile(descriptorPath(v.procDir) + "/smaps") })
	if err != nil {
		return boot, err
	}
	// The guest's is the one mapping that is as large as its memory.
	var size, resident int64 // in KiB
	for line := range strings.Lines(string(mappings)) {
		_, _ = fmt.Sscanf(line, "Size: %d", &size) // most lines are neither
		if _, err := fmt.Sscanf(line, "Rss: %d", &resident); err == nil && size<<10 < leastMemory {
			boot.Overhead += resident << 10
		}
	}
	return boot, unread
}
