package client

import (
	"errors"
	"fmt"
	"net/http"
	"time"
)

// Errors to test for with [errors.Is]. One error may match several.
var (
	// ErrCaisson is any failure of Caisson's: it was unreachable or busy, it
	// failed at a call, or it lost a sandbox.
	ErrCaisson = errors.New("a failure of Caisson")
	// ErrUnreachable is a connection that could not be made, or broke.
	ErrUnreachable = errors.New("the server cannot be reached")
	// ErrBusy is a server that still had no room after the retries.
	ErrBusy = errors.New("the server is busy")

	// ErrTask is any failure of the code in a sandbox. See [ExitError],
	// [CellError] and [EndedError].
	ErrTask = errors.New("a failure of the task")
	// ErrTimeout is a command, a cell or a sandbox that reached its own timeout.
	// A context's deadline gives [context.DeadlineExceeded] instead.
	ErrTimeout = errors.New("it reached its timeout")
	// ErrOutOfMemory is code that reached the memory limit.
	ErrOutOfMemory = errors.New("it ran out of memory")

	// ErrEnded is a sandbox that has ended, for any cause. See [EndedError].
	ErrEnded = errors.New("the sandbox has ended")
	// ErrPaused is a sandbox that must be resumed first.
	ErrPaused = errors.New("the sandbox is paused")
	// ErrNotFound is a sandbox that the server does not know, or a missing
	// template, snapshot, volume, process or file.
	ErrNotFound = errors.New("it was not found")
	// ErrDenied is a refusal of the key, by the policy, or by a file's mode.
	ErrDenied = errors.New("it was denied")
	// ErrInvalid is a call that is malformed, too large or not supported.
	ErrInvalid = errors.New("the call is not valid")
	// ErrConflict is a name that is taken, or a thing that is in use.
	ErrConflict = errors.New("it conflicts with what is there")
	// ErrNoSpace is a full disk: a sandbox's, which is also [ErrTask], the
	// server's, which is also [ErrCaisson], or a volume at its quota.
	ErrNoSpace = errors.New("there is no space")
)

// APIError is a server's refusal of a call.
type APIError struct {
	// Status is the HTTP status, or the nearest to the error that ended a stream.
	Status  int
	Message string
	// RetryAfter is how long the server asked the caller to wait, if it did.
	RetryAfter time.Duration

	// fromGuest marks the sandbox's own answer, which the server only passed on.
	fromGuest bool
	// final marks a refusal that the server asks not to have tried again.
	final bool
	// ofVolume marks an answer about a volume's files.
	ofVolume bool
}

func (e *APIError) Error() string { return e.Message }

// Is matches the errors of this package that the status stands for.
func (e *APIError) Is(target error) bool {
	switch e.Status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusNotImplemented:
		return target == ErrInvalid
	case http.StatusUnauthorized, http.StatusForbidden:
		return target == ErrDenied
	case http.StatusNotFound:
		return target == ErrNotFound
	case http.StatusConflict:
		return target == ErrConflict
	case http.StatusInsufficientStorage:
		if target == ErrNoSpace || e.ofVolume {
			return target == ErrNoSpace
		}
	}
	switch busy := e.Status == http.StatusTooManyRequests; {
	case !busy && e.Status < http.StatusInternalServerError:
		return false
	case e.fromGuest:
		return target == ErrTask
	default:
		return target == ErrCaisson || busy && target == ErrBusy
	}
}

// unreachableError is a failure of the connection.
type unreachableError struct {
	url   string
	cause error
}

func (e *unreachableError) Error() string {
	return fmt.Sprintf("reaching the server at %s: %v", e.url, e.cause)
}
func (e *unreachableError) Is(target error) bool {
	return target == ErrCaisson || target == ErrUnreachable
}
func (e *unreachableError) Unwrap() error { return e.cause }

// Limit names one of a sandbox's limits.
type Limit string

// The limits that code can reach.
const (
	LimitTime      Limit = "time"
	LimitMemory    Limit = "memory"
	LimitProcesses Limit = "processes"
	LimitDisk      Limit = "disk"
	LimitOutput    Limit = "output"
)

// isTask is the Is of a task's failure at this limit, or at none.
func (l Limit) isTask(target error) bool {
	return target == ErrTask || target == ErrTimeout && l == LimitTime || target == ErrOutOfMemory && l == LimitMemory //nolint:errorlint // errors.Is gives the target
}

// ExitError is a command that did not exit with status 0. It matches [ErrTask].
type ExitError struct {
	// Code is the exit status, or -1 if a signal ended the command.
	Code   int
	Signal Signal
	// Limit is the limit that it ran into, if any, and Reason says so in words.
	Limit  Limit
	Reason string
}

func (e *ExitError) Error() string {
	switch {
	case e.Reason != "":
		return "the command failed: " + e.Reason
	case e.Signal != 0:
		return fmt.Sprintf("the command was ended by signal %d", e.Signal)
	}
	return fmt.Sprintf("the command exited with status %d", e.Code)
}

// Is matches [ErrTask], and [ErrTimeout] or [ErrOutOfMemory] at those limits.
func (e *ExitError) Is(target error) bool { return e.Limit.isTask(target) }

// CellError is the exception that a cell ended with. It matches [ErrTask].
type CellError struct {
	// Name is like ZeroDivisionError, and Value is the exception's message.
	Name, Value, Traceback string
	// Limit is the limit that it ran into, if any.
	Limit Limit
}

func (e *CellError) Error() string { return e.Name + ": " + e.Value }

// Is matches [ErrTask], and [ErrTimeout] or [ErrOutOfMemory] at those limits.
func (e *CellError) Is(target error) bool { return e.Limit.isTask(target) }

// Cause says why a sandbox ended. Later servers may have more causes.
type Cause string

// Causes that are the code's own, and match [ErrTask].
const (
	CauseTimeout   Cause = "time"
	CauseMemory    Cause = "memory"
	CauseProcesses Cause = "processes"
	// CauseDisk is a sandbox whose pod was evicted for the size of its files.
	CauseDisk Cause = "disk"
	// CauseGuestFault is code that broke the agent inside its sandbox.
	CauseGuestFault Cause = "guest_fault"
)

// Causes that are Caisson's failures, and match [ErrCaisson].
const (
	CauseShutdown Cause = "shutdown"
	CauseCrashed  Cause = "crashed"
	CauseLost     Cause = "lost"
	// CauseWorkerLost is a sandbox whose worker in a cluster died, or was cut off.
	CauseWorkerLost Cause = "worker_lost"
)

// Causes that are someone's decision, and match neither.
const (
	CauseKilled Cause = "killed"
	CausePolicy Cause = "policy"
	CauseAlert  Cause = "alert"
	// CauseExpired is a sandbox that was paused for longer than its retention.
	CauseExpired Cause = "expired"
)

// EndedError is what a call gets whose sandbox has ended. A server remembers
// the cause for a day.
type EndedError struct {
	ID     string
	Cause  Cause
	Reason string
}

func (e *EndedError) Error() string { return fmt.Sprintf("sandbox %s has ended: %s", e.ID, e.Reason) }

// Is matches [ErrEnded], and what the [Cause] stands for.
func (e *EndedError) Is(target error) bool {
	switch e.Cause {
	case CauseTimeout, CauseMemory, CauseProcesses, CauseDisk, CauseGuestFault:
		return target == ErrEnded || Limit(e.Cause).isTask(target)
	case CauseShutdown, CauseCrashed, CauseLost, CauseWorkerLost:
		return target == ErrEnded || target == ErrCaisson
	}
	return target == ErrEnded
}
