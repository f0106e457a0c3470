package control

import (
	"context"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/cassette"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// Execute runs a cell. Cancelling ctx interrupts it, and keeps the variables.
func (g *Guest) Execute(ctx context.Context, cell wire.Cell, emit func(wire.Message) error) (wire.CellEnd, error) {
	if cell.Context != "" && cell.Language != "" {
		return wire.CellEnd{}, fault.New(fault.Invalid, "give a context or a language, not both")
	}
	if cell.Context == "" {
		cell.Language = g.languageOr(cell.Language)
	}
	if err := checkEnv(cell.Env); err != nil {
		return wire.CellEnd{}, err
	}
	call := randomHex(4)
	err := g.audit("cell.start", audit.Details{
		"call": call, "code": audit.Text(cell.Code), "context": audit.Text(cell.Context),
		"language": audit.Text(cell.Language), "env": envNames(cell.Env),
	})
	if err != nil {
		return wire.CellEnd{}, err
	}
	if err := g.checkCell(ctx, call, cell); err != nil {
		return wire.CellEnd{}, err
	}
	transcript, err := g.step(ctx, wire.Request{Execute: &cell}, cell.Env)
	if err != nil {
		return wire.CellEnd{}, err
	}
	raised := false
	end, err := g.executeGuarded(ctx, call, cell, func(message wire.Message) error {
		raised = raised || message.Kind == wire.KindRaised
		transcript.Observe(message)
		return emit(message)
	})
	transcript.End(resultOf(ctx, cassette.Result{Status: statusOfCell(end)}, err))
	return end, g.noteEnd(ctx, "cell.end", audit.Details{"call": call, "raised": raised, "kernelDied": end.Died != nil, "limit": end.Limit}, err)
}

// CreateContext starts an interpreter with variables of its own.
func (g *Guest) CreateContext(ctx context.Context, language, dir string) (created wire.Context, err error) {
	if err := checkPath(dir); err != nil {
		return created, err
	}
	language = g.languageOr(language)
	err = g.do(ctx, "context.create", audit.Details{"language": audit.Text(language), "cwd": dir},
		wire.Call{Request: wire.Request{CreateContext: &wire.Context{Language: language, Dir: dir}}, Reply: &created})
	return created, err
}

// Contexts lists the interpreters.
func (g *Guest) Contexts(ctx context.Context) (list []wire.Context, err error) {
	err = g.do(ctx, "context.list", nil, wire.Call{Request: wire.Request{Contexts: &struct{}{}}, Reply: &list})
	return list, err
}

// RestartContext gives an interpreter a new kernel.
func (g *Guest) RestartContext(ctx context.Context, id string) error {
	return g.do(ctx, "context.restart", audit.Details{"context": audit.Text(id)}, wire.Call{Request: wire.Request{RestartContext: &id}})
}

// RemoveContext ends an interpreter.
func (g *Guest) RemoveContext(ctx context.Context, id string) error {
	return g.do(ctx, "context.remove", audit.Details{"context": audit.Text(id)}, wire.Call{Request: wire.Request{RemoveContext: &id}})
}
