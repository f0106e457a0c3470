package alert

import (
	"cmp"
	"fmt"
	"time"
)

const (
	defaultMiningCPUs = 0.75
	defaultMiningFor  = 5 * time.Minute
	// busyPatience is how many times longer a load may last that also starts programs or writes files, as a compile does.
	busyPatience = 6
	// A sandbox cannot quite reach its own limit.
	shareOfLimit = 0.8
)

// Load looks for a miner's pattern: steady work, for long, with nothing else to show for it.
// The zero value is ready. It is for one goroutine at a time.
type Load struct {
	last reading
	// since is where the load began, and calmSince the last sign of other work within it.
	since     reading
	calmSince time.Time
}

type reading struct {
	at  time.Time
	cpu time.Duration
}

func (r reading) loadSince(earlier reading) float64 {
	return float64(r.cpu-earlier.cpu) / float64(r.at.Sub(earlier.at))
}

// IsWork reports whether an audit event shows that a sandbox does more than compute.
func IsWork(action string) bool {
	return action == "trace.exec" || action == "trace.open" || action == "trace.change" || action == "trace.summary"
}

// SampleEvery returns how often a Load is to be told.
func (s *Settings) SampleEvery() time.Duration {
	return min(max(cmp.Or(s.MiningFor, defaultMiningFor)/5, 100*time.Millisecond), 15*time.Second)
}

// Sample takes the CPU time so far of a sandbox that may use limit CPUs, and whether IsWork has held since the last.
func (l *Load) Sample(s *Settings, now time.Time, cpu time.Duration, limit float64, worked bool) (_ Alert, raised bool) {
	previous, next := l.last, reading{now, cpu}
	if !now.After(previous.at) {
		return Alert{}, false
	}
	l.last = next
	least, patience := min(cmp.Or(s.MiningCPUs, defaultMiningCPUs), shareOfLimit*limit), cmp.Or(s.MiningFor, defaultMiningFor)
	// The CPU time starts again from zero on each new machine.
	if previous.at.IsZero() || cpu <= previous.cpu || next.loadSince(l.since) < least || next.loadSince(previous) < least/4 {
		l.since, l.calmSince = next, now
		return Alert{}, false
	}
	if worked {
		l.calmSince = now
	}
	lasted := now.Sub(l.since.at)
	if now.Sub(l.calmSince) < patience && lasted < busyPatience*patience {
		return Alert{}, false
	}
	summary := fmt.Sprintf("%.2f CPUs were busy for %v, as a miner's are", next.loadSince(l.since), lasted.Round(time.Second))
	l.since, l.calmSince = next, now
	return Alert{Kind: Mining, Summary: summary}, true
}
