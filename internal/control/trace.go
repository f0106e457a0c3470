package control

import (
	"sync"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/trace/sieve"
)

const (
	// maxTraced is about how much of the audit log each kind of a sandbox's system calls may take.
	maxTraced = 16 * policy.MiB
	// tracedOverhead is about the size of a record without its texts.
	tracedOverhead = 400
)

// traceShares holds how much each has taken.
type traceShares struct {
	mu    sync.Mutex
	spent map[string]policy.Size
}

func (t *traceShares) spend(share string, details map[string]any) bool {
	size := tracedOverhead
	for _, value := range details {
		switch value := value.(type) {
		case string:
			size += encodedSize(value)
		case []string:
			for _, text := range value {
				size += encodedSize(text)
			}
		case map[string]int64:
			for text := range value {
				size += encodedSize(text) + 8
			}
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.spent == nil {
		t.spent = map[string]policy.Size{}
	}
	t.spent[share] += policy.Size(size)
	return t.spent[share] <= maxTraced
}

// encodedSize allows for the characters that JSON spells with six.
func encodedSize(text string) int {
	size := len(text) + len(`"",`)
	for _, b := range []byte(text) {
		if b < ' ' || b == '<' || b == '>' || b == '&' {
			size += 5
		}
	}
	return size
}

// traceLog records what a sandbox's kernel has seen. It takes no lock of the entry's, which a create holds.
func (c *Control) traceLog(e *entry, record store.Sandbox) sieve.Log {
	return func(share, action string, details map[string]any) bool {
		event := eventOf(record, action, details)
		if event.Source = audit.Kernel; action == "trace.dropped" {
			event.Source = audit.Host
		}
		if share == sieve.Counted || !e.traced.spend(share, details) {
			c.observe(event) // a flood must not silence alerts
			return false
		}
		return c.record(event) == nil
	}
}
