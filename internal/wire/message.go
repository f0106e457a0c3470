package wire

import (
	"encoding/json"
	"fmt"
)

// Kind says what a message holds. The numbers are part of the protocol.
type Kind uint8

// Every call starts with a KindRequest and ends with a KindReply or a
// KindError. What may come between is listed with each field of Request.
const (
	KindRequest  Kind = 1  // Request
	KindReply    Kind = 2  // the operation's reply
	KindError    Kind = 3  // Error
	KindData     Kind = 4  // bytes of a file; empty ends an upload
	KindStdout   Kind = 5  // bytes
	KindStderr   Kind = 6  // bytes
	KindStarted  Kind = 7  // Started
	KindResult   Kind = 8  // a cell's result: a JSON object of formats
	KindRaised   Kind = 9  // Raised
	KindEntry    Kind = 10 // Entry
	KindTerminal Kind = 11 // bytes
	KindChange   Kind = 12 // Change
)

// Message is one unit of a stream.
type Message struct {
	Kind    Kind
	Payload []byte
}

// IsOutput reports whether the message holds bytes that a process wrote.
func (m Message) IsOutput() bool {
	return m.Kind == KindStdout || m.Kind == KindStderr || m.Kind == KindTerminal
}

// Decode parses a JSON payload.
func (m Message) Decode(into any) error {
	if err := json.Unmarshal(m.Payload, into); err != nil {
		return violation("a message of kind %d is not the JSON that it should be", m.Kind)
	}
	return nil
}

// Unexpected returns the error for a message that has no place in its call.
func (m Message) Unexpected() error {
	return violation("a message of kind %d is out of place", m.Kind)
}

// Code classes an Error.
type Code string

// The codes of an Error.
const (
	CodeInvalid     Code = "invalid"
	CodeNotFound    Code = "not_found"
	CodeExists      Code = "exists"
	CodeDenied      Code = "denied"
	CodeUnknownUser Code = "unknown_user"
	CodeNoSpace     Code = "no_space"
	CodeExhausted   Code = "exhausted"
	CodeUnsupported Code = "unsupported"
	CodeFailed      Code = "failed"
)

// Error is the guest's refusal of a call.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an Error.
func Errorf(code Code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}
