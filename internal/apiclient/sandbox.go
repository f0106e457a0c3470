package apiclient

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// Sandbox is a running sandbox, with its token.
type Sandbox struct {
	e2b.Sandbox
	client *Client
}

func (s *Sandbox) header(port string) http.Header {
	header := http.Header{}
	header.Set(e2b.SandboxHeader, s.SandboxID)
	header.Set(e2b.PortHeader, port)
	header.Set(e2b.AccessTokenHeader, s.AccessToken)
	return header
}

func (s *Sandbox) unary(ctx context.Context, path string, request, answer any) error {
	return s.client.exchange(ctx, http.MethodPost, path, s.header(e2b.DaemonPort), request, answer)
}

// Command is a command to run.
type Command struct {
	Argv    []string
	Env     map[string]string
	Dir     string
	User    string
	Stdin   bool
	Timeout time.Duration
}

// Run starts a command, and passes on its events up to the end, which it returns.
func (s *Sandbox) Run(ctx context.Context, command Command, onEvent func(e2b.ProcessEvent) error) (*e2b.ProcessEnd, error) {
	header := s.header(e2b.DaemonPort)
	header.Set("Content-Type", e2b.StreamContentType)
	if command.Timeout > 0 {
		header.Set(e2b.TimeoutHeader, strconv.FormatInt(max(command.Timeout.Milliseconds(), 1), 10))
	}
	if command.User != "" {
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(command.User+":")))
	}
	request := e2b.StartRequest{
		Process: e2b.ProcessConfig{Cmd: command.Argv[0], Args: command.Argv[1:], Envs: command.Env, Cwd: command.Dir},
		Stdin:   &command.Stdin,
	}
	response, err := s.client.send(ctx, http.MethodPost, e2b.ProcessService+"Start", header, bytes.NewReader(e2b.Frame(0, request)))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	var end *e2b.ProcessEnd
	for {
		var frame struct {
			Event e2b.ProcessEvent
			Error *e2b.ConnectError
		}
		flags, payload, err := e2b.ReadFrame(response.Body)
		if err != nil || json.Unmarshal(payload, &frame) != nil {
			return nil, cmp.Or(context.Cause(ctx), errors.New("the connection to the server broke"))
		}
		switch {
		case frame.Error != nil:
			return nil, &Error{Code: frame.Error.Code, Message: frame.Error.Message}
		case flags == e2b.EndOfStream && end == nil:
			return nil, errors.New("the server did not say how the command ended")
		case flags == e2b.EndOfStream:
			_, _ = io.Copy(io.Discard, response.Body) // so that the connection is used again
			return end, nil
		case frame.Event.End != nil:
			end = frame.Event.End
		default:
			if err := onEvent(frame.Event); err != nil {
				return nil, err
			}
		}
	}
}

// SendInput writes to a command's stdin.
func (s *Sandbox) SendInput(ctx context.Context, pid int, data []byte) error {
	request := e2b.ProcessRequest{Process: wire.Selector{PID: pid}, Input: e2b.ProcessInput{Stdin: data}}
	return s.unary(ctx, e2b.ProcessService+"SendInput", request, nil)
}

// CloseStdin ends a command's stdin.
func (s *Sandbox) CloseStdin(ctx context.Context, pid int) error {
	return s.unary(ctx, e2b.ProcessService+"CloseStdin", e2b.ProcessRequest{Process: wire.Selector{PID: pid}}, nil)
}

// Signal signals a command.
func (s *Sandbox) Signal(ctx context.Context, pid, number int) error {
	request := e2b.ProcessRequest{Process: wire.Selector{PID: pid}, Signal: json.RawMessage(strconv.Itoa(number))}
	return s.unary(ctx, e2b.ProcessService+"SendSignal", request, nil)
}

// Evaluate runs a Python cell, and returns the text of its value.
func (s *Sandbox) Evaluate(ctx context.Context, code string) (text string, err error) {
	request, err := json.Marshal(e2b.ExecuteRequest{Code: &code})
	if err != nil {
		return "", err
	}
	response, err := s.client.send(ctx, http.MethodPost, "/execute", s.header(e2b.InterpreterPort), bytes.NewReader(request))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	for events := json.NewDecoder(response.Body); ; {
		var event struct{ Type, Text, Name, Value string }
		if err := events.Decode(&event); err != nil {
			return "", cmp.Or(context.Cause(ctx), fmt.Errorf("the server did not say how the cell ended: %w", err))
		}
		switch event.Type {
		case "result":
			text = event.Text
		case "error":
			return "", fmt.Errorf("%s: %s", event.Name, event.Value)
		case "end_of_execution":
			_, _ = io.Copy(io.Discard, response.Body) // so that the connection is used again
			return text, nil
		}
	}
}
