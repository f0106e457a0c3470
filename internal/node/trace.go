package node

import (
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/trace/sieve"
)

// Why a stretch of a sandbox's life has no trace.
const (
	lostAtTakeover = "takeover"
	lostToRuntime  = "runtime"
)

// checkTracing refuses a profile that demands what its tier cannot record.
func (n *Node) checkTracing(profile policy.Profile) error {
	if profile.Trace == policy.TraceAll && !n.Abilities(profile.Tier).Traces {
		return fault.New(fault.Unsupported, "the tier %s cannot trace system calls, and profile %q demands all of them: use the tier %s, or change profiles.%[2]s.trace in the policy",
			profile.Tier, profile.Name, policy.GVisor)
	}
	return nil
}

// tracing returns what the driver is asked for. A machine that is a sandbox's from its first moment is recorded from then.
func (m *machine) tracing(l launch) isolation.Tracing {
	if l.trace == policy.TraceOff || !m.driver.Abilities().Traces {
		return isolation.Tracing{}
	}
	m.traced = true
	switch {
	case l.traceLog == nil:
	case l.origin.Memory:
		m.sieve.Enter(sieve.Running, l.traceLog)
	case l.origin.Dir != "" || len(l.about.Shape.Mounts) > 0:
		m.sieve.Enter(sieve.BootingWithFiles, l.traceLog)
	default:
		m.sieve.Enter(sieve.Booting, l.traceLog)
	}
	return isolation.Tracing{To: &m.sieve, All: l.trace == policy.TraceAll}
}

// traceAsCallers ends the start-up, and records what cannot be known of the time before.
func (m *machine) traceAsCallers(spec Spec) error {
	gap := m.about.Untraced
	if m.about.Untraced = false; !m.traced || spec.TraceLog == nil {
		return nil
	}
	if m.guest.Trace == nil && spec.Profile.Trace == policy.TraceAll {
		return fault.New(fault.Unsupported, "profile %q demands all system calls, and this sandbox's build of gVisor cannot trace them: "+
			"if it is from an older snapshot, use its files only", spec.Profile.Name)
	}
	m.flushTrace()
	m.sieve.Enter(sieve.Running, spec.TraceLog)
	if m.guest.Trace == nil {
		m.sieve.Lost(lostToRuntime, 0)
	} else if gap {
		m.sieve.Lost(lostAtTakeover, 0)
	}
	m.sieve.Flush()
	return nil
}

// flushTrace returns when every call that has returned in the guest is in the log.
func (m *machine) flushTrace() {
	if m.guest.Trace != nil {
		m.guest.Trace.Flush()
		m.sieve.Flush()
	}
}

func (m *machine) closeTrace() {
	if m.guest != nil && m.guest.Trace != nil {
		m.guest.Trace.Close()
	}
	m.sieve.Close()
}

// FlushTrace has the log catch up with a sandbox. It wakes none.
func (n *Node) FlushTrace(id string) {
	if s, err := n.find(id); err == nil {
		if m := s.current(); m != nil {
			m.flushTrace()
		}
	}
}
