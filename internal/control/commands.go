package control

import (
	"context"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/cassette"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// Start runs a command, and watches it until it ends.
func (g *Guest) Start(ctx context.Context, command wire.Command, watcher node.Watcher) (wire.Exit, error) {
	if err := checkEnv(command.Env); err != nil {
		return wire.Exit{}, err
	}
	joined := strings.Join(command.Argv, "\x00")
	if strings.Count(joined, "\x00") >= len(command.Argv) || command.Argv[0] == "" {
		return wire.Exit{}, fault.New(fault.Invalid, "the command is empty, or holds a NUL")
	}
	if g.startsMCP(command) {
		return g.keepMCPToken(ctx, command.Env[mcpTokenVariable], watcher)
	}
	call := randomHex(4)
	details := audit.Details{
		"call": call, "argv": audit.Argv(command.Argv), "cwd": audit.Text(command.Dir), "user": audit.Text(command.User), "env": envNames(command.Env),
	}
	if command.Terminal != nil {
		details["terminal"] = true
	}
	if err := g.audit("command.start", details); err != nil {
		return wire.Exit{}, err
	}
	if err := g.checkCommand(ctx, call, command); err != nil {
		return wire.Exit{}, err
	}
	request := wire.Request{Start: &command}
	transcript, err := g.step(ctx, request, command.Env)
	if err != nil {
		return wire.Exit{}, err
	}
	exit, err := g.watch(ctx, call, request, node.Watcher{
		Started: func(pid int) error {
			transcript.Started(pid)
			return watcher.Started(pid)
		},
		Output: func(message wire.Message) error {
			transcript.Observe(message)
			return watcher.Output(message)
		},
	})
	transcript.End(resultOf(ctx, cassette.Result{Status: statusOfCommand(exit)}, err))
	if err != nil && ctx.Err() != nil && isOneShot(g.record) {
		// A caisson run that was killed outright cannot end its sandbox.
		_ = g.control.node.Kill(g.record.ID) // it may have ended by itself
	}
	return exit, err
}

// Attach watches a running command from now until it ends.
func (g *Guest) Attach(ctx context.Context, selector wire.Selector, watcher node.Watcher) (wire.Exit, error) {
	call, details := randomHex(4), selectorDetails(selector)
	details["call"] = call
	if err := g.audit("command.attach", details); err != nil {
		return wire.Exit{}, err
	}
	return g.watch(ctx, call, wire.Request{Attach: &selector}, watcher)
}

func (g *Guest) watch(ctx context.Context, call string, request wire.Request, watcher node.Watcher) (wire.Exit, error) {
	details := audit.Details{"call": call}
	started := watcher.Started
	watcher.Started = func(pid int) error {
		details["pid"] = pid
		return started(pid)
	}
	exit, err := g.watchGuarded(ctx, call, request, watcher)
	if err == nil {
		details["exit"] = exit
	}
	return exit, g.noteEnd(ctx, "command.end", details, err)
}

func selectorDetails(selector wire.Selector) audit.Details {
	if selector.PID != 0 {
		return audit.Details{"pid": selector.PID}
	}
	return audit.Details{"tag": audit.Text(selector.Tag)}
}

// Input writes to a command's stdin or terminal, closes the one or resizes the
// other. Of the data only the size is recorded.
func (g *Guest) Input(ctx context.Context, input wire.Input) error {
	details := selectorDetails(input.Selector)
	call := wire.Call{Request: wire.Request{Input: &input}}
	if input.Size != nil && len(input.Data) == 0 {
		details["size"] = *input.Size
		return g.do(ctx, "command.resize", details, call)
	}
	details["bytes"], details["close"] = len(input.Data), input.Close
	return g.do(ctx, "command.input", details, call)
}

// Signal signals a command.
func (g *Guest) Signal(ctx context.Context, signal wire.Signal) error {
	details := selectorDetails(signal.Selector)
	details["signal"] = signal.Number
	return g.do(ctx, "command.signal", details, wire.Call{Request: wire.Request{Signal: &signal}})
}

// Processes lists the running commands.
func (g *Guest) Processes(ctx context.Context) (list []wire.Process, err error) {
	err = g.do(ctx, "command.list", nil, wire.Call{Request: wire.Request{Processes: &struct{}{}}, Reply: &list})
	return list, err
}
