package control

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/guard"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// Past these, the findings in a server's notifications are counted, and recorded after summaryAfter.
	findingsPerSecond, findingBurst = 2, 100
	summaryAfter                    = 5 * time.Second
)

// findingFlood keeps one server's notifications from filling the audit log. The zero value is ready.
type findingFlood struct {
	mu      sync.Mutex // guards the fields below
	pace    *rate.Limiter
	counted map[floodKey]audit.Event
	due     *time.Timer
}

// floodKey leaves out the method, which the server chooses.
type floodKey struct {
	sandbox string
	guard.Finding
}

// absorbs reports whether a finding is left to a summary. It then raises its alert at once all the same.
func (f *findingFlood) absorbs(c *Control, of store.Sandbox, found guard.Finding, details audit.Details) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pace == nil {
		f.pace = rate.NewLimiter(findingsPerSecond, findingBurst)
	}
	if f.pace.Allow() {
		return false
	}
	event, key := c.findingEvent(of, details), floodKey{of.ID, found}
	c.observe(event)
	if f.counted == nil {
		f.counted, f.due = map[floodKey]audit.Event{}, time.AfterFunc(summaryAfter, func() { f.flush(c) })
	}
	if summary, has := f.counted[key]; has {
		summary.Details["count"] = summary.Details["count"].(int) + details["count"].(int)
	} else {
		details["method"], details["summary"] = "notifications/*", true
		f.counted[key] = event
	}
	return true
}

func (f *findingFlood) flush(c *Control) {
	f.mu.Lock()
	defer f.mu.Unlock()
	stopTimers(f.due)
	for _, summary := range f.counted {
		c.note(summary)
	}
	f.counted = nil
}
