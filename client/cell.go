package client

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// Cell is code for an interpreter, which keeps its variables between cells.
type Cell struct {
	Code string
	// Language is python (the default), javascript, typescript or bash.
	Language string
	// Context, in place of Language, is an ID from [Sandbox.NewContext].
	Context string
	// Env is set for this cell alone.
	Env map[string]string
	// Timeout interrupts the cell, and keeps the variables. It runs from the
	// cell's start, so not while it waits for another. The default is none.
	Timeout time.Duration
	// Stdout and Stderr get the output as it comes.
	Stdout, Stderr io.Writer
}

// Execution is what a cell gave.
type Execution struct {
	// Text is the value of the last expression, as the interpreter shows it.
	Text string
	// Results are that value, and all that was displayed, such as figures.
	Results []Result
	// Stdout and Stderr are empty where the cell had a writer.
	Stdout, Stderr string
}

// Result is one value, in each format that it has.
type Result struct {
	// Main marks the value of the last expression.
	Main                             bool
	Text, HTML, Markdown, SVG, LaTeX string
	PNG, JPEG, PDF                   []byte
	// JSON is a list or a dictionary, Data a table by column, Chart a figure's
	// points and labels, and Extra other formats by their media type.
	JSON, Data, Chart, Extra json.RawMessage
}

// cellEvent is one line of a cell's answer.
type cellEvent struct {
	Type                             string
	Main                             bool `json:"is_main_result"`
	Text, HTML, Markdown, SVG, LaTeX looseText
	PNG, JPEG, PDF                   looseText
	JSON, Data, Chart, Extra         json.RawMessage
	Name, Value, Traceback           string
	Code                             int
	Message                          string
	FromGuest                        bool
}

// looseText takes any JSON. A cell chooses what its formats hold, and a wrong
// type must not pass for a broken connection.
type looseText string

func (t *looseText) UnmarshalJSON(encoded []byte) error {
	if json.Unmarshal(encoded, (*string)(t)) != nil {
		*t = looseText(encoded)
	}
	return nil
}

func (t looseText) decoded() []byte {
	data, err := base64.StdEncoding.DecodeString(string(t))
	if err != nil || len(data) == 0 {
		return nil
	}
	return data
}

func (e cellEvent) result() Result {
	return Result{
		Main: e.Main, Text: string(e.Text), HTML: string(e.HTML), Markdown: string(e.Markdown), SVG: string(e.SVG), LaTeX: string(e.LaTeX),
		PNG: e.PNG.decoded(), JPEG: e.JPEG.decoded(), PDF: e.PDF.decoded(), JSON: e.JSON, Data: e.Data, Chart: e.Chart, Extra: e.Extra,
	}
}

// limitsByName has the names under which the server reports a limit. It has no
// TimeoutError, which is far more often the code's own exception.
var limitsByName = map[string]Limit{
	"MemoryError": LimitMemory, "ProcessLimitError": LimitProcesses, "DiskLimitError": LimitDisk, "OutputLimitError": LimitOutput,
}

// RunCell runs a cell. If it raises an exception, the error is a [CellError],
// and what it gave until then is still returned. If ctx ends, it is interrupted.
func (s *Sandbox) RunCell(ctx context.Context, cell Cell) (Execution, error) {
	if cell.Timeout < 0 {
		return Execution{}, fmt.Errorf("%w: the cell's Timeout is negative", ErrInvalid)
	}
	var stdout, stderr strings.Builder
	if cell.Stdout == nil {
		cell.Stdout = &stdout
	}
	if cell.Stderr == nil {
		cell.Stderr = &stderr
	}
	results, err := s.execute(ctx, cell)
	execution := Execution{Results: results, Stdout: stdout.String(), Stderr: stderr.String()}
	for _, result := range results {
		if result.Main {
			execution.Text = result.Text
		}
	}
	return execution, err
}

func (s *Sandbox) execute(ctx context.Context, cell Cell) (results []Result, err error) {
	// Leaving is what has the server interrupt the cell.
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	body := object{"code": cell.Code, "language": cell.Language, "context_id": cell.Context, "env_vars": cell.Env}
	response, err := s.send(ctx, interpreterPort, request{method: http.MethodPost, path: "/execute", json: body})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	overdue := &CellError{Name: "TimeoutError", Value: "the cell reached its timeout of " + cell.Timeout.String(), Limit: LimitTime}
	var raised error
	for events := json.NewDecoder(response.Body); err == nil; {
		var event cellEvent
		if err := events.Decode(&event); err != nil {
			if errors.Is(context.Cause(ctx), overdue) {
				return results, overdue
			}
			return results, s.broken(ctx, err)
		}
		switch event.Type {
		case "number_of_executions":
			if cell.Timeout > 0 {
				defer time.AfterFunc(cell.Timeout, func() { leave(overdue) }).Stop()
			}
		case "stdout":
			err = write(cell.Stdout, []byte(event.Text))
		case "stderr":
			err = write(cell.Stderr, []byte(event.Text))
		case "result":
			results = append(results, event.result())
		case "error":
			raised = &CellError{Name: event.Name, Value: event.Value, Traceback: event.Traceback, Limit: limitsByName[event.Name]}
			// The server reports a sandbox's end so, but any code can raise that name.
			if event.Name == "SandboxError" {
				raised = s.diagnose(ctx, raised)
			}
		case "caisson_error":
			return results, s.explain(ctx, &APIError{Status: event.Code, Message: event.Message, fromGuest: event.FromGuest})
		case "end_of_execution":
			_, _ = io.Copy(io.Discard, response.Body) // so that the connection is used again
			return results, raised
		}
	}
	return results, err
}

// ContextOptions describe an interpreter.
type ContextOptions struct {
	// Language is as in [Cell], and Dir is the working directory.
	Language, Dir string
}

// NewContext starts an interpreter with variables of its own, and returns its
// ID, for [Cell.Context].
func (s *Sandbox) NewContext(ctx context.Context, options ContextOptions) (string, error) {
	var created struct{ ID string }
	r := request{method: http.MethodPost, path: "/contexts", json: object{"language": options.Language, "cwd": options.Dir}}
	err := s.call(ctx, interpreterPort, r, &created)
	return created.ID, err
}

// RemoveContext ends an interpreter.
func (s *Sandbox) RemoveContext(ctx context.Context, id string) error {
	return s.call(ctx, interpreterPort, request{method: http.MethodDelete, path: "/contexts/" + segment(id)}, nil)
}
