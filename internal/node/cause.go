package node

import (
	"fmt"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// Cause says why a sandbox ended. The values are stored, and part of the API.
type Cause string

// The causes. The last four are Caisson's failures, not the code's.
const (
	Killed       Cause = "killed"
	OutOfTime    Cause = Cause(wire.LimitTime)
	OutOfMemory  Cause = Cause(wire.LimitMemory)
	OutOfTasks   Cause = Cause(wire.LimitProcesses)
	OutOfDisk    Cause = Cause(wire.LimitDisk)
	GuestFault   Cause = "guest_fault"
	PolicyChange Cause = "policy"
	Expired      Cause = "expired"
	Shutdown     Cause = "shutdown"
	Crashed      Cause = "crashed"
	Lost         Cause = "lost"
	WorkerLost   Cause = "worker_lost"
)

// End is how a sandbox ended.
type End struct {
	Cause Cause
	At    time.Time
}

// Limit returns the limit that the cause stands for, if any.
func (c Cause) Limit() wire.Limit {
	if c == OutOfTime || c == OutOfMemory || c == OutOfTasks || c == OutOfDisk {
		return wire.Limit(c)
	}
	return ""
}

// Explain says in a clause what happened to a sandbox of that profile.
func (c Cause) Explain(profile policy.Profile) string {
	switch c.Class() {
	case Alerted:
		return c.explainAlert(profile.Name)
	case Killed:
		return "it was killed"
	case OutOfTime:
		return "it reached its timeout"
	case OutOfMemory, OutOfTasks, OutOfDisk:
		return ExplainLimit(c.Limit(), profile)
	case GuestFault:
		return "its guest agent broke the protocol"
	case PolicyChange:
		return "the policy has changed, and no longer allows it"
	case Expired:
		return "it was paused for longer than its retention"
	case Shutdown:
		return "Caisson shut down"
	case WorkerLost:
		return "it was lost with the worker that ran it, which died or was cut off; this is no fault of the code"
	case Lost:
		return "Caisson could not recover it after a restart; this is no fault of the code"
	}
	return "its runtime failed; this is a failure of Caisson, and the server's log has more"
}

// ExplainLimit says in a clause which limit was reached, and what would raise it.
func ExplainLimit(limit wire.Limit, profile policy.Profile) string {
	limits := profile.Limits
	raise := func(key string) string {
		return fmt.Sprintf("raise profiles.%s.limits.%s in the policy", profile.Name, key)
	}
	switch limit {
	case wire.LimitMemory:
		return fmt.Sprintf("it ran out of memory at the limit of %v (use less, or ask for more with caisson.memory or --memory)", limits.Memory)
	case wire.LimitProcesses:
		return fmt.Sprintf("it reached the limit of %d processes and threads (start fewer, or %s)", limits.Processes, raise("processes"))
	case wire.LimitDisk:
		return fmt.Sprintf("it filled the disk limit of %v (remove files, or %s)", limits.Disk, raise("disk"))
	case wire.LimitOutput:
		return fmt.Sprintf("it passed the output limit of %v (write to a file, or %s)", limits.Output, raise("output"))
	}
	return "it reached its timeout"
}

// EndedError is what a call gets whose sandbox has ended.
type EndedError struct {
	Cause Cause
	// Reason is the cause as Explain gives it.
	Reason string
}

// Error has the words by which E2B's clients know a sandbox that is gone.
func (e *EndedError) Error() string { return "The sandbox was not found: " + e.Reason }

func (e *EndedError) Unwrap() error { return fault.New(fault.Gone, "%s", e.Error()) }

// Alerted is the class of the causes that ByAlert makes.
const Alerted Cause = "alert"

// ByAlert returns the cause of an end that an alert of that kind brought about.
func ByAlert(kind string) Cause { return Alerted + ":" + Cause(kind) }

// Class returns the cause without its particulars.
func (c Cause) Class() Cause {
	class, _, _ := strings.Cut(string(c), ":")
	return Cause(class)
}

func (c Cause) explainAlert(profile string) string {
	_, kind, _ := strings.Cut(string(c), ":")
	return fmt.Sprintf("the alert %s has killed it, by profiles.%s.alerts in the policy; \"caisson alerts\" says more", kind, profile)
}
