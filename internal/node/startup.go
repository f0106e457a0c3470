package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// warmTimeout bounds a template's start-up.
	warmTimeout = 5 * time.Minute
	// rebootTimeout bounds it for a sandbox whose files may no longer let it succeed.
	rebootTimeout = 30 * time.Second
	readyRetry    = 200 * time.Millisecond
	keptOutput    = 2048
)

// configure gives a guest that has just booted its template's settings.
func (m *machine) configure() error {
	m.configured = true
	warm := m.about.Warm
	warm.Languages = nil // each kernel starts with its first cell
	// A guest has its settings even if what it then tries out is broken.
	if err := m.call(rebootTimeout, wire.Request{Warm: &warm}, nil); errors.Is(err, wire.ErrClosed) {
		return fmt.Errorf("booting the guest: %w: %s", err, m.guest.LastWords())
	}
	return nil
}

func startUpIfBooted(again bool) func(*machine) error {
	return func(m *machine) error {
		if !m.booted {
			return nil
		}
		return m.startUp(again)
	}
}

// startUp runs the template's start command, and waits until it is ready. A
// sandbox that boots again with its own files is handed out even if that fails.
func (m *machine) startUp(again bool) error {
	if !again {
		return m.runStartCommand(warmTimeout)
	}
	if err := m.runStartCommand(rebootTimeout); err != nil {
		m.node.config.Log.Warn("a template's start command failed after a boot from saved files", "sandbox", m.spec.ID, "error", err)
	}
	return nil
}

func (m *machine) runStartCommand(timeout time.Duration) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, stop := context.WithCancelCause(m.node.closing)
	defer stop(nil)
	lastTry := "it never ended"
	deadline := time.Now().Add(timeout)

	if m.about.Start != "" {
		started := make(chan struct{})
		began := sync.OnceFunc(func() { close(started) })
		watching.Go(func() {
			defer began()
			if failure, err := m.runShell(ctx, m.about.Start, 0, began); err != nil {
				stop(err)
			} else if failure != "" {
				stop(fault.New(fault.Invalid, "the template's start command failed: %s", failure))
			}
		})
		select {
		case <-started:
		case <-time.After(timeout):
		}
	}
	for m.about.Ready != "" && ctx.Err() == nil {
		left := time.Until(deadline)
		if left <= 0 {
			return fault.New(fault.Invalid, "the template's ready command did not succeed within %s: %s", timeout, lastTry)
		}
		failure, err := m.runShell(ctx, m.about.Ready, left, func() {})
		if err != nil || failure == "" {
			return cmp.Or(context.Cause(ctx), err)
		}
		lastTry = failure
		select {
		case <-ctx.Done():
		case <-time.After(readyRetry):
		}
	}
	return context.Cause(ctx)
}

// runShell returns how a command failed, or "". It goes on running if ctx ends first.
func (m *machine) runShell(ctx context.Context, command string, timeout time.Duration, began func()) (failure string, _ error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout+agentTimeout)
		defer cancel()
	}
	var output []byte
	var exit wire.Exit
	err := m.do(ctx, wire.Call{
		Request: wire.Request{Start: &wire.Command{Argv: []string{"/bin/bash", "-l", "-c", command}, Timeout: timeout}},
		Reply:   &exit,
		OnMessage: func(message wire.Message) error {
			if message.Kind == wire.KindStarted {
				began()
				return nil
			}
			output = append(output, message.Payload...)
			output = output[max(0, len(output)-keptOutput):]
			return nil
		},
	})
	if err != nil || exit.Code == 0 {
		return "", err
	}
	return strings.TrimSpace(fmt.Sprintf("exit status %d\n%s", exit.Code, strings.ToValidUTF8(string(output), "?"))), nil
}
