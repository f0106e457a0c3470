// Package fault marks the errors that are safe to show a caller.
//
// Any other error may name host paths or host state, so a door logs it and
// answers with a reference alone.
package fault

import (
	"errors"
	"fmt"
	"time"
)

// Kind says what a caller can do about an error. Doors map it to a status.
type Kind string

// The kinds of fault.
const (
	Invalid         Kind = "invalid"
	Unauthenticated Kind = "unauthenticated"
	Forbidden       Kind = "forbidden"
	NotFound        Kind = "not_found"
	Conflict        Kind = "conflict"
	TooLarge        Kind = "too_large"
	NoSpace         Kind = "no_space"
	Unsupported     Kind = "unsupported"
	// Busy means that the same call may succeed shortly.
	Busy Kind = "busy"
	// Unavailable means that Caisson cannot work safely until an operator acts.
	Unavailable Kind = "unavailable"
	// Gone means that the sandbox a call was aimed at has ended.
	Gone Kind = "gone"
	// Damaged means that something stored is not as it was written.
	Damaged Kind = "damaged"
	// Guest means that the guest broke the protocol or failed in its own way.
	Guest Kind = "guest"
)

// Error is an error whose message was written for the caller.
type Error struct {
	Kind    Kind
	Message string
	// FromGuest marks an answer of the guest's, which says nothing of Caisson's health.
	FromGuest bool
	// RetryAfter, if set on a Busy error, is how long to wait.
	RetryAfter time.Duration
}

func (e *Error) Error() string { return e.Message }

// New returns an error that a caller may read. Keep host errors and host
// paths out of the arguments.
func New(kind Kind, format string, args ...any) error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// Retry is New for a Busy error that says how long to wait.
func Retry(after time.Duration, format string, args ...any) error {
	return &Error{Kind: Busy, Message: fmt.Sprintf(format, args...), RetryAfter: after}
}

// As returns the part of err that is safe to show, if it has one.
func As(err error) (*Error, bool) {
	return errors.AsType[*Error](err)
}

// Is reports whether err is a fault of the given kind.
func Is(err error, kind Kind) bool {
	f, ok := As(err)
	return ok && f.Kind == kind
}
