package node

import (
	"fmt"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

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

// pausedError is ErrPaused in other words.
type pausedError struct{ said error }

func (e pausedError) Error() string        { return e.said.Error() }
func (e pausedError) Unwrap() error        { return e.said }
func (e pausedError) Is(target error) bool { return target == ErrPaused }

// PausedBecause returns an ErrPaused for a sandbox that connecting does not resume.
func PausedBecause(format string, args ...any) error {
	return pausedError{fault.New(fault.Gone, "The sandbox was not found running: "+format, args...)}
}
