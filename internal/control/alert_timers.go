package control

import (
	"fmt"
	"time"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/store"
)

func stopTimers(timers ...*time.Timer) {
	for _, timer := range timers {
		if timer != nil {
			timer.Stop()
		}
	}
}

// watchUntil follows each start, resume and move of the deadline. It arms the alerts that no event raises.
func (c *Control) watchUntil(id string, deadline time.Time) {
	w := c.watchOf(id)
	if w == nil {
		return
	}
	w.entry.deadline.Store(&deadline)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return
	}
	stopTimers(w.deadline)
	if span := time.Until(deadline); w.settings().ActionFor(alert.Deadline) != alert.Off {
		warning := w.settings().Warning(span)
		w.deadline = time.AfterFunc(span-warning, func() {
			if record := w.entry.read(); record.State == store.Running && record.EndAt.Equal(deadline) {
				c.raise(w, alert.Alert{Kind: alert.Deadline, Summary: fmt.Sprintf("the sandbox reaches its deadline in %v", warning.Round(100*time.Millisecond))})
			}
		})
	}
	if w.sampler == nil && w.settings().ActionFor(alert.Mining) != alert.Off {
		load := new(alert.Load)
		w.sampler = time.AfterFunc(w.settings().SampleEvery(), func() { c.sampleLoad(w, load) })
	}
}

// sampleLoad reads a cgroup, so it wakes nothing. It goes on until the sandbox is paused or ends.
func (c *Control) sampleLoad(w *watch, load *alert.Load) {
	limit := w.entry.read().Profile.Limits.CPUs
	usage, _ := c.node.Usage(w.sandbox) // one that cannot be measured counts as idle
	if found, raised := load.Sample(w.settings(), time.Now(), usage.CPUTime, limit, w.worked.Swap(false)); raised {
		c.raise(w, found)
	}
	// Under the entry's lock, so that a resume finds the timer either running or gone.
	w.entry.mu.Lock()
	defer w.entry.mu.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended || w.entry.record.State != store.Running {
		w.sampler = nil
		return
	}
	w.sampler.Reset(w.settings().SampleEvery())
}
