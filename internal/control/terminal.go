package control

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// hangUpPatience bounds the wait for a guest to take the signal that ends a shell.
const hangUpPatience = 5 * time.Second

// visit opens a sandbox with a key or a session. What is done inside is recorded under that
// principal, who from then on approves nothing for it.
func (c *Control) visit(ctx context.Context, by Principal, id string) (*Guest, error) {
	e, err := c.liveEntry(ctx, by, id)
	if err != nil {
		return nil, err
	}
	guest, err := c.enter(ctx, e)
	if err != nil {
		return nil, err
	}
	guest.record.Principal, guest.record.Provenance.KeyID = by.Name, by.KeyID
	e.notes.Lock()
	defer e.notes.Unlock()
	if e.visitors == nil {
		e.visitors = map[string]bool{}
	}
	e.visitors[strings.ToLower(by.Name)] = true
	return guest, nil
}

func (e *entry) wasVisitedBy(name string) bool {
	e.notes.Lock()
	defer e.notes.Unlock()
	return e.visitors[strings.ToLower(name)]
}

// hasVisited also asks the audit log about a sandbox that a worker has taken on, since another may have had the terminal.
func (c *Control) hasVisited(ctx context.Context, by Principal, p *pending) (bool, error) {
	if visited := p.entry.wasVisitedBy(by.Name); visited || !p.entry.adopted {
		return visited, nil
	}
	return c.worker.Fronts.WasVisited(ctx, p.Sandbox, by.Name)
}

// WasVisited is a front's answer to a worker. Only its creator's commands and its visitors' are recorded of a sandbox.
func (c *Control) WasVisited(ctx context.Context, sandbox, principal string) (visited bool, err error) {
	_, err = c.audit.Read(ctx, audit.Query{Sandbox: sandbox, Action: "command"}, func(event audit.Stored) bool {
		visited = strings.EqualFold(event.Principal, principal)
		return !visited
	})
	return visited, err
}

// Terminal runs a login shell until it ends, or until ctx does, which hangs up on it.
func (c *Control) Terminal(ctx context.Context, by Principal, id string, size wire.TerminalSize, watcher node.Watcher) error {
	guest, err := c.visit(ctx, by, id)
	if err != nil {
		return err
	}
	var shell wire.Selector
	started := watcher.Started
	watcher.Started = func(pid int) error {
		shell.PID = pid
		return started(pid)
	}
	_, err = guest.Start(ctx, wire.Command{Argv: wire.LoginShell, Env: map[string]string{"TERM": "xterm-256color"}, Terminal: &size}, watcher)
	if err != nil && shell.PID != 0 && !errors.Is(err, node.ErrPaused) && c.IsRunning(id) == nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), hangUpPatience)
		defer cancel()
		_ = guest.Signal(ctx, wire.Signal{Selector: shell, Number: int(syscall.SIGHUP)}) // it may have ended by itself
	}
	return err
}

// TerminalInput types into a terminal, or resizes it.
func (c *Control) TerminalInput(ctx context.Context, by Principal, id string, input wire.Input) error {
	guest, err := c.visit(ctx, by, id)
	if err != nil {
		return err
	}
	input.Terminal = true
	return guest.Input(ctx, input)
}
