package node

import (
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// maxGuestMessage is how much of a guest's error reaches the caller.
const maxGuestMessage = 4096

var guestCodes = map[wire.Code]fault.Kind{
	wire.CodeInvalid:     fault.Invalid,
	wire.CodeNotFound:    fault.NotFound,
	wire.CodeExists:      fault.Conflict,
	wire.CodeDenied:      fault.Forbidden,
	wire.CodeUnknownUser: fault.Unauthenticated,
	wire.CodeNoSpace:     fault.NoSpace,
	wire.CodeExhausted:   fault.Busy,
	wire.CodeUnsupported: fault.Unsupported,
}

// Do runs one call in a sandbox. What the guest answers is not to be trusted.
func (n *Node) Do(ctx context.Context, id string, call wire.Call) error {
	m, leave, err := n.enter(ctx, id)
	if err != nil {
		return err
	}
	defer leave()
	return m.do(ctx, call)
}

func (m *machine) do(ctx context.Context, call wire.Call) error {
	err := m.session.Do(ctx, call)
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		kind, known := guestCodes[refusal.Code]
		if !known {
			kind = fault.Guest
		}
		message := strings.ToValidUTF8(refusal.Message[:min(len(refusal.Message), maxGuestMessage)], "?")
		if kind == fault.NoSpace {
			message += ": " + ExplainLimit(wire.LimitDisk, m.spec.Profile)
		}
		return &fault.Error{Kind: kind, Message: message, FromGuest: true}
	}
	switch {
	case errors.Is(err, wire.ErrClosed):
		<-m.gone
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.why
	case errors.Is(err, wire.ErrProtocol):
		return fault.New(fault.Guest, "the sandbox's guest agent gave a bad answer: %v", err)
	case errors.Is(err, wire.ErrTooManyStreams):
		return fault.New(fault.Busy, "this sandbox already has %d calls open", wire.MaxStreams)
	}
	return err
}

var (
	errOutputLimit = errors.New("the output limit was reached")
	errNoTerminals = fault.New(fault.Unsupported, "this sandbox was started by an older Caisson, which lacks terminals")
)

// outputMeter cuts a call's output at the profile's limit.
type outputMeter struct{ left int64 }

func (o *outputMeter) pass(message wire.Message, to func(wire.Message) error) error {
	// An empty message is not free, or a guest could send them for ever.
	if size := int64(max(len(message.Payload), 1)); size <= o.left {
		o.left -= size
		return to(message)
	}
	if message.IsOutput() && o.left > 0 {
		if err := to(wire.Message{Kind: message.Kind, Payload: message.Payload[:o.left]}); err != nil {
			return err
		}
	}
	return errOutputLimit
}

// Watcher receives a command's events. An error from it stops the watching,
// and leaves the command running.
type Watcher struct {
	Started func(pid int) error
	// Output gets messages of wire.KindStdout and wire.KindStderr, or of wire.KindTerminal.
	Output func(wire.Message) error
}

// Watch runs a Start or an Attach request until its command ends. One that
// passes the output limit is killed.
func (n *Node) Watch(ctx context.Context, id string, request wire.Request, watcher Watcher) (exit wire.Exit, err error) {
	m, leave, err := n.enter(ctx, id)
	if err != nil {
		return exit, err
	}
	defer leave()
	defer m.flushTrace()
	var started wire.Started
	meter := outputMeter{int64(m.spec.Profile.Limits.Output)}
	err = m.do(ctx, wire.Call{Request: request, Reply: &exit, OnMessage: func(message wire.Message) error {
		switch {
		case started.PID > 0 && message.IsOutput():
			return meter.pass(message, watcher.Output)
		case started.PID == 0 && message.Kind == wire.KindStarted:
			if err := message.Decode(&started); err != nil || started.PID <= 0 {
				return message.Unexpected()
			}
			if request.Start != nil && request.Start.Terminal != nil && !started.Terminal {
				return errNoTerminals
			}
			return watcher.Started(started.PID)
		}
		return message.Unexpected()
	}})
	kill := wire.Signal{Selector: wire.Selector{PID: started.PID}, Number: int(unix.SIGKILL)}
	if errors.Is(err, errOutputLimit) || errors.Is(err, errNoTerminals) {
		_ = m.call(5*time.Second, wire.Request{Signal: &kill}, nil) // it may have ended by itself
	}
	if errors.Is(err, errOutputLimit) {
		return wire.Exit{Code: -1, Signal: kill.Number, Limit: wire.LimitOutput}, nil
	}
	exit.Limit = knownLimit(exit.Limit)
	return exit, err
}

// Execute runs a cell. One that passes the output limit is interrupted.
func (n *Node) Execute(ctx context.Context, id string, cell wire.Cell, emit func(wire.Message) error) (end wire.CellEnd, err error) {
	m, leave, err := n.enter(ctx, id)
	if err != nil {
		return end, err
	}
	defer leave()
	defer m.flushTrace()
	meter := outputMeter{int64(m.spec.Profile.Limits.Output)}
	counted := false
	err = m.do(ctx, wire.Call{Request: wire.Request{Execute: &cell}, Reply: &end, OnMessage: func(message wire.Message) error {
		if message.Kind == wire.KindStarted && !counted {
			counted = true
			return emit(message)
		}
		return meter.pass(message, emit)
	}})
	if errors.Is(err, errOutputLimit) {
		return wire.CellEnd{Limit: wire.LimitOutput}, nil
	}
	end.Limit = knownLimit(end.Limit)
	if end.Died != nil {
		end.Died.Limit = knownLimit(end.Died.Limit)
	}
	return end, err
}

// knownLimit keeps a guest's own words out of records and messages.
func knownLimit(limit wire.Limit) wire.Limit {
	switch limit {
	case wire.LimitTime, wire.LimitMemory, wire.LimitProcesses, wire.LimitDisk:
		return limit
	}
	return ""
}
