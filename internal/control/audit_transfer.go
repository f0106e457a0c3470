package control

import (
	"io"
	"sync/atomic"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// noteTransfer records how many bytes of a file the host has passed in or out.
func (g *Guest) noteTransfer(direction string, path wire.Path, bytes int64, err error) {
	if details := transferDetails(direction, path.Path, bytes, err); details != nil {
		g.control.note(eventOf(g.record, "file.transfer", details))
	}
}

func (v *VolumeContent) noteTransfer(direction, path string, bytes int64, err error) {
	if details := transferDetails(direction, path, bytes, err); details != nil {
		details["volume"] = v.record.ID
		v.control.note(v.holder.event("volume.transfer", details))
	}
}

// transferDetails is nil for one that failed before its first byte.
func transferDetails(direction, path string, bytes int64, err error) audit.Details {
	details := audit.Details{"direction": direction, "path": path, "bytes": bytes}
	if err != nil && bytes == 0 {
		return nil
	}
	if err != nil {
		details["incomplete"] = true
	}
	return details
}

// countedReader may still be read when a call that has failed returns.
type countedReader struct {
	io.Reader
	bytes atomic.Int64
}

func (c *countedReader) Read(into []byte) (int, error) {
	n, err := c.Reader.Read(into)
	c.bytes.Add(int64(n))
	return n, err
}
