package e2b

import (
	"bytes"
	"encoding/json"
	"maps"
	"time"
	"unicode/utf8"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

var limitErrors = map[wire.Limit]string{
	wire.LimitMemory:    "MemoryError",
	wire.LimitProcesses: "ProcessLimitError",
	wire.LimitDisk:      "DiskLimitError",
	wire.LimitOutput:    "OutputLimitError",
	wire.LimitTime:      "TimeoutError",
}

// line returns one event of a cell. Python's client also splits lines at
// U+0085, U+2028 and U+2029, and encoding/json escapes only the last two.
func line(kind string, fields map[string]any) []byte {
	event := map[string]any{}
	maps.Copy(event, fields)
	event["type"] = kind
	return encodeLine(event)
}

// resultFormats are named, so that a guest cannot have millions of others decoded.
type resultFormats struct {
	Type         string          `json:"type"`
	IsMainResult json.RawMessage `json:"is_main_result,omitempty"`
	Text         json.RawMessage `json:"text,omitempty"`
	HTML         json.RawMessage `json:"html,omitempty"`
	Markdown     json.RawMessage `json:"markdown,omitempty"`
	SVG          json.RawMessage `json:"svg,omitempty"`
	PNG          json.RawMessage `json:"png,omitempty"`
	JPEG         json.RawMessage `json:"jpeg,omitempty"`
	PDF          json.RawMessage `json:"pdf,omitempty"`
	LaTeX        json.RawMessage `json:"latex,omitempty"`
	JSON         json.RawMessage `json:"json,omitempty"`
	JavaScript   json.RawMessage `json:"javascript,omitempty"`
	Data         json.RawMessage `json:"data,omitempty"`
	Chart        json.RawMessage `json:"chart,omitempty"`
	Extra        json.RawMessage `json:"extra,omitempty"`
}

func encodeLine(event any) []byte {
	encoded, _ := json.Marshal(event) // all of it has been decoded from JSON, or is ours
	encoded = bytes.ReplaceAll(bytes.ToValidUTF8(encoded, []byte("\uFFFD")), []byte("\u0085"), []byte(`\u0085`))
	return append(encoded, '\n')
}

// cellOutput turns a guest's messages into lines. It encodes each afresh, so
// that a guest can forge no line and break no client's parser.
type cellOutput struct {
	// partial holds, for stdout and stderr, a character that is not yet whole.
	partial [2][]byte
	// raised waits for the end, which may show that a limit was behind it.
	raised *wire.Raised
	notice string
}

func (o *cellOutput) translate(message wire.Message) ([]byte, error) {
	switch message.Kind {
	case wire.KindStarted:
		var started wire.Started
		err := message.Decode(&started)
		return line("number_of_executions", map[string]any{"execution_count": started.ExecutionCount}), err
	case wire.KindStdout, wire.KindStderr:
		i := int(message.Kind - wire.KindStdout)
		whole, rest := splitPartialRune(append(o.partial[i], message.Payload...))
		o.partial[i] = bytes.Clone(rest)
		return textLine(i, whole), nil
	case wire.KindResult:
		var formats resultFormats
		err := message.Decode(&formats)
		formats.Type = "result"
		return encodeLine(formats), err
	case wire.KindRaised:
		o.raised = new(wire.Raised)
		return nil, message.Decode(o.raised)
	}
	return nil, message.Unexpected()
}

func textLine(stream int, text []byte) []byte {
	if len(text) == 0 {
		return nil
	}
	return line([]string{"stdout", "stderr"}[stream], map[string]any{"text": string(text), "timestamp": time.Now().UnixNano()})
}

// splitPartialRune holds back the start of a character that more bytes could complete.
func splitPartialRune(text []byte) (whole, rest []byte) {
	for i := len(text) - 1; i >= max(0, len(text)-utf8.UTFMax+1); i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRune(text[i:]) {
				return text[:i], text[i:]
			}
			break
		}
	}
	return text, nil
}

// blame adds what the cell's end says of a limit or a dead kernel.
func (o *cellOutput) blame(end wire.CellEnd, explain func(wire.Limit) string) {
	const restarted = "; the kernel is restarted, and its variables are gone"
	switch {
	case end.Died != nil && end.Limit != "":
		o.raise(limitErrors[end.Limit], explain(end.Limit)+restarted)
	case end.Died != nil:
		o.raise("KernelDied", "the kernel died ("+describeExit(*end.Died)+")"+restarted)
	case end.Limit != "" && o.raised != nil:
		o.notice = "caisson: the cell failed: " + explain(end.Limit) + "\n"
	case end.Limit != "":
		o.raise(limitErrors[end.Limit], explain(end.Limit)+"; the cell was interrupted")
	}
}

func (o *cellOutput) raise(name, value string) {
	o.raised = &wire.Raised{Name: name, Value: value, Traceback: name + ": " + value}
}

// finish returns the last lines.
func (o *cellOutput) finish() []byte {
	lines := append(textLine(0, o.partial[0]), textLine(1, append(o.partial[1], o.notice...))...)
	if r := o.raised; r != nil {
		lines = append(lines, line("error", map[string]any{"name": r.Name, "value": r.Value, "traceback": r.Traceback})...)
	}
	return append(lines, line("end_of_execution", nil)...)
}
