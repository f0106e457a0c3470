package control

import (
	"context"
	"encoding/json"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/screen"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// watchGuarded watches a command with the guard between it and the watcher.
func (g *Guest) watchGuarded(ctx context.Context, call string, request wire.Request, watcher node.Watcher) (wire.Exit, error) {
	s, err := g.control.newScreen(ctx, g.record, "command", audit.Details{"call": call})
	if err != nil {
		return wire.Exit{}, err
	}
	watcher.Output = g.keepOutput(call, watcher.Output)
	output, notice := s.Output(watcher.Output), wire.Message{Kind: wire.KindStderr}
	exit, err := g.control.node.Watch(ctx, g.record.ID, request, node.Watcher{Started: watcher.Started, Output: func(message wire.Message) error {
		if message.Kind == wire.KindTerminal {
			notice.Kind = wire.KindTerminal
		}
		if err := output.Pass(message); err != nil || notice.Payload != nil {
			return err
		}
		// At once, since a terminal or a server would else just fall silent.
		return tellBlocked(output.Blocked(), &notice, watcher)
	}})
	if blocked := output.Close(err == nil && exit.Limit != wire.LimitOutput); notice.Payload == nil {
		_ = tellBlocked(blocked, &notice, watcher) // the caller has gone
	}
	return exit, g.guardedError(ctx, err)
}

func tellBlocked(blocked *screen.Blocked, notice *wire.Message, watcher node.Watcher) error {
	if blocked == nil {
		return nil
	}
	if notice.Payload = []byte("caisson: " + withheld(blocked) + "\n"); notice.Kind == wire.KindTerminal {
		notice.Payload = []byte("\r\ncaisson: " + withheld(blocked) + "\r\n")
	}
	return watcher.Output(*notice)
}

func withheld(blocked *screen.Blocked) string {
	return "the rest of the output is withheld: " + blocked.Error()
}

// executeGuarded runs a cell with the guard between it and emit. Output that is blocked is the cell's error.
func (g *Guest) executeGuarded(ctx context.Context, call string, cell wire.Cell, emit func(wire.Message) error) (wire.CellEnd, error) {
	s, err := g.control.newScreen(ctx, g.record, "cell", audit.Details{"call": call})
	if err != nil {
		return wire.CellEnd{}, err
	}
	emit = g.keepOutput(call, emit)
	output := s.Output(emit)
	end, err := g.control.node.Execute(ctx, g.record.ID, cell, output.Pass)
	if blocked := output.Close(err == nil && end.Limit != wire.LimitOutput); blocked != nil {
		const name = "OutputBlocked"
		raised, _ := json.Marshal(wire.Raised{Name: name, Value: withheld(blocked), Traceback: name + ": " + withheld(blocked)}) // only strings
		_ = emit(wire.Message{Kind: wire.KindRaised, Payload: raised})                                                           // the caller has gone
	}
	return end, g.guardedError(ctx, err)
}

// guardedError guards an error in the guest's words, which may quote a program, such as a kernel that did not start.
func (g *Guest) guardedError(ctx context.Context, err error) error {
	said, ok := fault.As(err)
	if !ok || !said.FromGuest {
		return err
	}
	return &fault.Error{Kind: said.Kind, Message: g.guardedMessage(ctx, said.Message), FromGuest: true}
}

// guardedMessage returns a guest's words as a caller may read them, or else why it may not.
func (g *Guest) guardedMessage(ctx context.Context, said string) string {
	s, err := g.control.newScreen(ctx, g.record, "error", nil)
	var out []byte
	if err == nil {
		defer s.Close()
		out, _, err = s.Text([]byte(said))
	}
	if err != nil {
		return "the sandbox's message is withheld: " + err.Error()
	}
	return string(out)
}
