package isolation

import "github.com/caisson-sandbox/caisson/internal/trace"

// Tracing asks a tier that Traces for a guest's system calls. The zero value asks for none.
type Tracing struct {
	To TraceReceiver
	// All adds the ordinary calls.
	All bool
}

// TraceReceiver is called from the machine's first moment, by one goroutine at a time.
// The guest may wait for it.
type TraceReceiver interface {
	Take(trace.Event)
	Lost(reason string, count int64)
}

// Why events are lost.
const (
	LostInKernel  = "kernel"
	LostMalformed = "malformed"
)

// Trace is the stream of a machine's system calls.
type Trace interface {
	// Flush returns when the receiver has every call that has returned in the guest.
	Flush()
	// Close flushes. It leaves none out if the machine has ended first.
	Close()
}
