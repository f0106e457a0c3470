package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// ProcessService is the prefix of the calls on commands.
const ProcessService = "/process.Process/"

// ProcessConfig is a command.
type ProcessConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

// ProcessRequest is the body of each call on a running command.
type ProcessRequest struct {
	Process wire.Selector `json:"process"`
	Input   ProcessInput  `json:"input,omitzero"`
	// PTY is the new size in an Update.
	PTY *PTY `json:"pty,omitempty"`
	// Signal is SIGNAL_ and a name, or a number.
	Signal json.RawMessage `json:"signal,omitempty"`
}

// ProcessInput is data for a command.
type ProcessInput struct {
	Stdin []byte `json:"stdin,omitempty"`
	PTY   []byte `json:"pty,omitempty"`
}

// PTY describes a terminal.
type PTY struct {
	Size wire.TerminalSize `json:"size"`
}

type empty struct{}

func (d door) registerProcesses(mux *http.ServeMux) {
	for method, handler := range map[string]http.Handler{
		"Start":       d.inSandbox(d.writeStreamError, d.start),
		"Connect":     d.inSandbox(d.writeStreamError, d.attach),
		"StreamInput": d.inSandbox(d.writeStreamError, streamInput),
		"List":        unary(d, listProcesses),
		"SendInput":   unary(d, sendInput),
		"CloseStdin":  unary(d, closeStdin),
		"SendSignal":  unary(d, sendSignal),
		"Update":      unary(d, update),
	} {
		mux.Handle("POST "+ProcessService+method, handler)
	}
}

func listProcesses(r *http.Request, guest *control.Guest, _ empty) (any, error) {
	type info struct {
		PID    int           `json:"pid"`
		Tag    string        `json:"tag,omitempty"`
		Config ProcessConfig `json:"config"`
	}
	processes, err := guest.Processes(r.Context())
	list := []info{}
	for _, p := range processes {
		if c := p.Command; len(c.Argv) > 0 {
			list = append(list, info{p.PID, c.Tag, ProcessConfig{c.Argv[0], c.Argv[1:], c.Env, c.Dir}})
		}
	}
	return map[string]any{"processes": list}, err
}

func sendInput(r *http.Request, guest *control.Guest, request ProcessRequest) (any, error) {
	input := wire.Input{Selector: request.Process, Data: request.Input.Stdin}
	if keys := request.Input.PTY; keys != nil {
		if input.Data != nil {
			return nil, fault.New(fault.Invalid, "give input for stdin or for a terminal, not both")
		}
		input.Data, input.Terminal = keys, true
	}
	return empty{}, guest.Input(r.Context(), input)
}

func update(r *http.Request, guest *control.Guest, request ProcessRequest) (any, error) {
	if request.PTY == nil {
		return nil, fault.New(fault.Invalid, "an update must give the terminal's size")
	}
	return empty{}, guest.Input(r.Context(), wire.Input{Selector: request.Process, Terminal: true, Size: &request.PTY.Size})
}

func closeStdin(r *http.Request, guest *control.Guest, request ProcessRequest) (any, error) {
	return empty{}, guest.Input(r.Context(), wire.Input{Selector: request.Process, Close: true})
}

// sendSignal takes every signal, where E2B has only SIGTERM and SIGKILL.
func sendSignal(r *http.Request, guest *control.Guest, request ProcessRequest) (any, error) {
	name := strings.TrimPrefix(strings.Trim(string(request.Signal), `"`), "SIGNAL_")
	number, _ := strconv.Atoi(name)
	if number = cmp.Or(number, int(unix.SignalNum(name))); number < 1 || number > 64 {
		return nil, fault.New(fault.Invalid, "%.64q is not a signal such as SIGNAL_SIGTERM", name)
	}
	return empty{}, guest.Signal(r.Context(), wire.Signal{Selector: request.Process, Number: number})
}

func streamInput(w http.ResponseWriter, r *http.Request, guest *control.Guest) error {
	var target ProcessRequest
	for err := checkEncoding(r); ; {
		var message struct {
			Start *ProcessRequest `json:"start"`
			Data  *ProcessRequest `json:"data"`
		}
		if err == nil {
			err = readMessage(r.Body, &message)
		}
		switch {
		case errors.Is(err, io.EOF):
			w.Header().Set("Content-Type", StreamContentType)
			_, _ = w.Write(append(Frame(0, empty{}), endFrame(nil)...)) // the client has gone
			return nil
		case err != nil:
			return err
		case message.Start != nil:
			target = *message.Start
		case message.Data != nil:
			target.Input = message.Data.Input
			_, err = sendInput(r, guest, target)
		}
	}
}
