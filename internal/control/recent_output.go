package control

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/recent"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// keptKinds leaves out terminals, which echo what is typed.
var keptKinds = map[wire.Kind]recent.Kind{
	wire.KindStdout: recent.Stdout, wire.KindStderr: recent.Stderr, wire.KindResult: recent.Result, wire.KindRaised: recent.Raised,
}

// keepOutput goes after the guard, so that only what a caller is given is kept.
func (g *Guest) keepOutput(call string, emit func(wire.Message) error) func(wire.Message) error {
	c := g.control
	if c.recent == nil {
		return emit
	}
	kept := c.recent.Begin(g.record.ID, call, int64(c.policy().Console.Output))
	return func(message wire.Message) error {
		if kind, isKept := keptKinds[message.Kind]; isKept && c.policy().Console.Output != 0 {
			kept.Add(kind, message.Payload)
		}
		return emit(message)
	}
}

func (c *Control) trimOutput() {
	if c.recent != nil {
		c.recent.Trim(int64(c.policy().Console.Output))
	}
}

// RecentOutput is that of a sandbox's calls which have had some since a revision.
type RecentOutput struct {
	// Enabled is false if the policy has none kept.
	Enabled  bool         `json:"enabled"`
	Calls    []CallOutput `json:"calls"`
	Revision int64        `json:"revision"`
}

// CallOutput is what is kept of a cell's or a command's, which its events name by Call.
type CallOutput struct {
	Call    string       `json:"call"`
	Parts   []OutputPart `json:"parts"`
	Dropped int64        `json:"droppedBytes"`
}

// OutputPart is all a guest's word. A result has some of the formats, and an error a Text.
type OutputPart struct {
	Kind recent.Kind `json:"kind"`
	Text string      `json:"text,omitempty"`
	HTML string      `json:"html,omitempty"`
	SVG  string      `json:"svg,omitempty"`
	PNG  []byte      `json:"png,omitempty"`
	JPEG []byte      `json:"jpeg,omitempty"`
	// Table is the text of the one in HTML.
	Table [][]recent.Cell `json:"table,omitempty"`
}

// RecentOutput is for a sandbox's creator and for admins. Credentials are masked as in the audit log, whatever the profile's guard lets through.
func (o *Observer) RecentOutput(ctx context.Context, by Principal, id string, after int64) (RecentOutput, error) {
	c := o.control
	sandbox, err := o.readable(ctx, by, id)
	if err != nil {
		return RecentOutput{}, err
	}
	if by.Role != Admin && by.Name != sandbox.Principal {
		return RecentOutput{}, fault.New(fault.Forbidden, "only an admin and %q, who made this sandbox, can read its output", sandbox.Principal)
	}
	if !c.isFront() {
		return c.KeptOutput(sandbox.Team, id, after), nil
	}
	kept, err := c.workers.KeptOutput(ctx, sandbox.Sandbox, after)
	shown, mask := RecentOutput{c.policy().Console.Output != 0, append([]CallOutput{}, kept.Calls...), max(kept.Revision, after)}, c.auditMask(sandbox.Team)
	for _, call := range shown.Calls {
		for i := range call.Parts {
			call.Parts[i].mask(mask) // its worker knows only some of the team's secrets
		}
	}
	return shown, err
}

// KeptOutput is what this process has of a sandbox's. No door offers it.
func (c *Control) KeptOutput(team, id string, after int64) RecentOutput {
	c.trimOutput()
	outputs, revision := c.recent.Since(id, after)
	shown, mask := RecentOutput{c.policy().Console.Output != 0, []CallOutput{}, revision}, c.auditMask(team)
	for _, output := range outputs {
		call := CallOutput{output.Call, []OutputPart{}, output.Dropped}
		for _, part := range output.Parts {
			call.Parts = append(call.Parts, maskedPart(part, mask))
		}
		shown.Calls = append(shown.Calls, call)
	}
	return shown
}

func maskedPart(part recent.Part, mask audit.Mask) (shown OutputPart) {
	switch part.Kind {
	case recent.Result:
		var formats struct {
			Text, HTML, SVG string
			PNG, JPEG       []byte
		}
		_ = json.Unmarshal(part.Data, &formats) // a format that is not what it should be is left out
		shown = OutputPart{Text: formats.Text, HTML: formats.HTML, SVG: formats.SVG, PNG: formats.PNG, JPEG: formats.JPEG}
	case recent.Raised:
		var raised wire.Raised
		_ = json.Unmarshal(part.Data, &raised) // the same
		if shown.Text = raised.Traceback; shown.Text == "" {
			shown.Text = fmt.Sprintf("%s: %s", raised.Name, raised.Value)
		}
	default:
		shown.Text = string(part.Data)
	}
	shown.Kind = part.Kind
	shown.mask(mask)
	return shown
}

func (p *OutputPart) mask(mask audit.Mask) {
	p.Text, p.HTML, p.SVG = mask(p.Text), mask(p.HTML), mask(p.SVG)
	p.Table = recent.Table(p.HTML)
}
