// Package sieve turns a guest's system calls into audit records. It lets some
// through one by one and counts the rest, so that a flood neither fills the log
// nor hides a call of another kind.
package sieve

import (
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/caisson-sandbox/caisson/internal/trace"
)

const (
	summaryDelay = 5 * time.Second
	// A group's first events have a budget of their own.
	firstOfGroup  = 2
	maxRemembered = 4096
	// maxGroups bounds a summary. That of ordinary calls has room for every name.
	maxGroups, maxCallGroups = 24, 512
)

// The names of the log's shares that are not a kind's.
const (
	summaryShare = "summary"
	droppedShare = "dropped"
)

// Counted is the share of an event that is not to be recorded, since a summary has it. It is
// passed on so that no flood can keep a write, a mount or a watched call from raising an alert.
const Counted = ""

// Log records an action under one of a sandbox's shares, and reports whether it has.
type Log func(share, action string, details map[string]any) bool

// Phase says whose doing the events are.
type Phase int

const (
	// Pooled is a machine that nothing of any caller's has reached. Its events are discarded.
	Pooled Phase = iota
	// Booting runs only its template's start-up.
	Booting
	// BootingWithFiles does so too, but on files that a guest may have written.
	BootingWithFiles
	// Running is all the rest.
	Running
)

// Sieve is that of one machine. The zero value is Pooled.
type Sieve struct {
	mu    sync.Mutex // guards the fields below, and is held while a record is written
	phase Phase
	log   Log

	budgets map[lane]*budget
	// groups counts the events of each, up to firstOfGroup.
	groups map[group]int
	// recent holds what has been recorded since the last summary.
	recent map[repeat]bool

	timer   *time.Timer
	counted [trace.Kinds][classes]summary
	lost    map[string]int64
	// refused counts the events that the log has not taken, and told how many of them it knows of.
	refused, told [trace.Kinds]int64
}

type budget struct{ any, first *rate.Limiter }

// Each kind has a summary for each of these.
const (
	succeeded = iota
	failed
	byAgent
	classes
)

type summary struct {
	count  int64
	groups map[string]int64
}

// Enter starts a phase.
func (s *Sieve) Enter(phase Phase, log Log) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.phase, s.log = phase, log; s.budgets == nil {
		s.budgets, s.groups, s.recent, s.lost = map[lane]*budget{}, map[group]int{}, map[repeat]bool{}, map[string]int64{}
	}
}

// Take records an event, or counts it.
func (s *Sieve) Take(event trace.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.phase == Pooled {
		return
	}
	g := groupOf(event)
	key, mayRepeat := repeatOf(event)
	if mayRepeat && s.recent[key] {
		s.count(event, g.name)
		return
	}
	share := event.Kind.String()
	if !s.admits(g) {
		if s.count(event, g.name); event.Kind == trace.Exec || event.Kind == trace.Connect || event.Kind == trace.Syscall {
			return
		}
		share = Counted
	} else if mayRepeat {
		s.recent[key] = true
	}
	action, details := describe(event)
	if s.phase == Booting || s.phase == BootingWithFiles && event.Kind == trace.Exec && event.Parent == trace.AgentPID {
		details["startup"] = true
	}
	if !s.log(share, action, details) && share != Counted {
		s.refused[event.Kind]++
		s.summariseSoon()
	}
}

func (s *Sieve) admits(g group) bool {
	b := s.budgets[g.lane]
	if b == nil {
		b = newBudget(g.kind)
		s.budgets[g.lane] = b
	}
	if len(s.groups) >= maxRemembered {
		clear(s.groups)
	}
	if len(s.recent) >= maxRemembered {
		clear(s.recent)
	}
	if s.groups[g] < firstOfGroup && b.first.Allow() {
		s.groups[g]++
		return true
	}
	return b.any.Allow()
}

func newBudget(kind trace.Kind) *budget {
	switch kind {
	case trace.Exec:
		return &budget{any: rate.NewLimiter(5, 200), first: rate.NewLimiter(2, 200)}
	case trace.Syscall:
		return &budget{any: rate.NewLimiter(100, 2000), first: rate.NewLimiter(1, firstOfGroup*maxCallGroups)}
	}
	return &budget{any: rate.NewLimiter(2, 100), first: rate.NewLimiter(1, 100)}
}

func (s *Sieve) count(event trace.Event, name string) {
	class := succeeded
	if event.PID == trace.AgentPID {
		class = byAgent
	} else if event.Errno != 0 {
		class = failed
	}
	sum, most := &s.counted[event.Kind][class], maxGroups
	if event.Kind == trace.Syscall || event.Kind == trace.Watched {
		most = maxCallGroups
	}
	if sum.groups == nil {
		sum.groups = map[string]int64{}
	}
	if sum.groups[name] == 0 && len(sum.groups) >= most {
		name = ""
	}
	sum.groups[name]++
	sum.count++
	s.summariseSoon()
}

// Lost counts events that never arrived. A count of zero is one that is not known.
func (s *Sieve) Lost(reason string, count int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.phase != Pooled {
		s.lost[reason] += count
		s.summariseSoon()
	}
}

func (s *Sieve) summariseSoon() {
	if s.timer == nil {
		s.timer = time.AfterFunc(summaryDelay, s.Flush)
	}
}

// Flush records what has only been counted.
func (s *Sieve) Flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flush(false)
}

// Close flushes, and discards what comes later.
func (s *Sieve) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flush(true)
	s.phase = Pooled
}

func (s *Sieve) flush(last bool) {
	if clear(s.recent); s.phase == Pooled || s.timer == nil && !last {
		return
	}
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
	for kind := range trace.Kinds {
		for class, sum := range s.counted[kind] {
			if sum.count > 0 && !s.log(summaryShare, "trace.summary",
				map[string]any{"of": kind.String(), "failed": class == failed, "agent": class == byAgent, "count": sum.count, "groups": sum.groups}) {
				s.refused[kind] += sum.count
			}
		}
		clear(s.counted[kind][:])
		// Only as the count doubles, since these records must fit when no others do.
		if untold := s.refused[kind] - s.told[kind]; untold > 0 && (last || untold >= s.told[kind]) &&
			s.log(droppedShare+" "+kind.String(), "trace.dropped", map[string]any{"reason": "share", "of": kind.String(), "count": untold}) {
			s.told[kind] += untold
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(s.lost)) {
		details := map[string]any{"reason": reason}
		if s.lost[reason] > 0 {
			details["count"] = s.lost[reason]
		}
		if s.log(droppedShare, "trace.dropped", details) {
			delete(s.lost, reason)
		}
	}
}
