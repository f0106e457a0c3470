package e2b

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// TimeoutHeader on a Start is the command's timeout in milliseconds.
const TimeoutHeader = "Connect-Timeout-Ms"

const defaultKeepalive = 90 * time.Second

// StartRequest is the message of a Start.
type StartRequest struct {
	Process ProcessConfig `json:"process"`
	// Stdin is open unless this is false.
	Stdin *bool  `json:"stdin,omitempty"`
	Tag   string `json:"tag,omitempty"`
	PTY   *PTY   `json:"pty,omitempty"`
}

// ProcessEvent is one frame of a command's stream; one field is set.
type ProcessEvent struct {
	Start     *wire.Selector `json:"start,omitempty"`
	Data      *ProcessData   `json:"data,omitempty"`
	Keepalive *empty         `json:"keepalive,omitempty"`
	End       *ProcessEnd    `json:"end,omitempty"`
}

// ProcessData is output.
type ProcessData struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	PTY    []byte `json:"pty,omitempty"`
	// Notice, which is Caisson's own, marks a line that the command did not write.
	Notice bool `json:"notice,omitempty"`
	// Denials are what a notice is about, if it is about the network.
	Denials []policy.Denial `json:"denials,omitempty"`
	// MissingCalls are what it is about, if it is about system calls.
	MissingCalls []string `json:"missingCalls,omitempty"`
}

// ProcessEnd is how a command ended. The fields from Signal on are Caisson's own.
type ProcessEnd struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`

	Signal int        `json:"signal,omitempty"`
	Limit  wire.Limit `json:"limit,omitempty"`
	Reason string     `json:"reason,omitempty"`
}

func eventFrame(event ProcessEvent) []byte {
	return Frame(0, struct {
		Event ProcessEvent `json:"event"`
	}{event})
}

// readOnlyMessage reads the body to its end, without which the server would
// not notice the client leaving.
func readOnlyMessage(w http.ResponseWriter, r *http.Request, into any) error {
	body, err := httpio.ReadBody(w, r, maxCallBody)
	if err = cmp.Or(checkEncoding(r), err); err == nil {
		err = readMessage(bytes.NewReader(body), into)
	}
	if errors.Is(err, io.EOF) {
		return fault.New(fault.Invalid, "the request has no message")
	}
	return err
}

func (d door) start(w http.ResponseWriter, r *http.Request, guest *control.Guest) error {
	var request StartRequest
	if err := readOnlyMessage(w, r, &request); err != nil {
		return err
	}
	timeout, err := timeoutOf(r)
	if err != nil {
		return err
	}
	config := request.Process
	command := wire.Command{
		Argv: append([]string{config.Cmd}, config.Args...), Env: config.Envs, Dir: config.Cwd, User: userOf(r),
		Tag: request.Tag, Stdin: request.Stdin == nil || *request.Stdin, Timeout: timeout,
	}
	if request.PTY != nil {
		command.Terminal = &request.PTY.Size
	}
	return d.streamEvents(w, r, guest, func(watcher node.Watcher) (wire.Exit, error) {
		return guest.Start(r.Context(), command, watcher)
	})
}

func (d door) attach(w http.ResponseWriter, r *http.Request, guest *control.Guest) error {
	var request ProcessRequest
	if err := readOnlyMessage(w, r, &request); err != nil {
		return err
	}
	return d.streamEvents(w, r, guest, func(watcher node.Watcher) (wire.Exit, error) {
		return guest.Attach(r.Context(), request.Process, watcher)
	})
}

func timeoutOf(r *http.Request) (time.Duration, error) {
	millis, err := strconv.ParseUint(cmp.Or(r.Header.Get(TimeoutHeader), "0"), 10, 40)
	if err != nil {
		return 0, fault.New(fault.Invalid, "%s must be a number of milliseconds", TimeoutHeader)
	}
	return time.Duration(millis) * time.Millisecond, nil
}

func keepaliveOf(r *http.Request) time.Duration {
	if asked, err := strconv.ParseUint(r.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && asked > 0 {
		return time.Duration(asked) * time.Second
	}
	return defaultKeepalive
}

func (d door) streamEvents(w http.ResponseWriter, r *http.Request, guest *control.Guest, watch func(node.Watcher) (wire.Exit, error)) error {
	var started atomic.Bool
	stream := newResponseStream(w, StreamContentType, keepaliveOf(r), func() []byte {
		if !started.Load() {
			return nil // clients take nothing before the start
		}
		return eventFrame(ProcessEvent{Keepalive: &empty{}})
	})
	exit, err := watch(node.Watcher{
		Started: func(pid int) error {
			defer started.Store(true)
			return stream.write(eventFrame(ProcessEvent{Start: &wire.Selector{PID: pid}}))
		},
		Output: func(message wire.Message) error {
			data := new(ProcessData)
			switch message.Kind {
			case wire.KindTerminal:
				data.PTY = message.Payload
			case wire.KindStderr:
				data.Stderr = message.Payload
			default:
				data.Stdout = message.Payload
			}
			return stream.write(eventFrame(ProcessEvent{Data: data}))
		},
	})
	if !stream.stop() {
		return cmp.Or(err, fault.New(fault.Guest, "the sandbox's guest agent ended a command that it had not started"))
	}
	var frames []byte
	if denials := guest.Denials(); denials != nil {
		frames = eventFrame(ProcessEvent{Data: &ProcessData{Stderr: []byte(denialNotice(denials)), Notice: true, Denials: denials}})
	}
	if err == nil && exit.Code != 0 {
		if calls := guest.MissingCalls(); calls != nil {
			notice := "caisson: " + ExplainMissing(calls) + "\n"
			frames = append(frames, eventFrame(ProcessEvent{Data: &ProcessData{Stderr: []byte(notice), Notice: true, MissingCalls: calls}})...)
		}
	}
	_, _ = w.Write(append(frames, d.closingFrames(r, guest, exit, err)...)) // the client has gone
	return nil
}

func (d door) closingFrames(r *http.Request, guest *control.Guest, exit wire.Exit, err error) []byte {
	reason := ""
	if exit.Limit != "" {
		reason = guest.Explain(exit.Limit)
	}
	// Where the code took the whole sandbox down, that is its result.
	if ended, ok := errors.AsType[*node.EndedError](err); ok && (ended.Cause == node.OutOfMemory || ended.Cause == node.OutOfTasks) {
		exit, err = wire.Exit{Code: -1, Signal: int(unix.SIGKILL), Limit: ended.Cause.Limit()}, nil
		reason = ended.Reason + ", and the sandbox has ended"
	}
	if err != nil {
		return endFrame(d.connectError(r, err))
	}
	if exit.Limit == wire.LimitTime {
		return endFrame(&ConnectError{Code: "deadline_exceeded", Message: "the command reached its timeout, and was killed with its descendants"})
	}

	end := &ProcessEnd{ExitCode: exit.Code, Exited: exit.Signal == 0, Signal: exit.Signal, Limit: exit.Limit, Reason: reason}
	if end.Status = describeExit(exit); exit.Code != 0 {
		end.Error = end.Status
	}
	var frames []byte
	if reason != "" {
		// The SDKs' exceptions show stderr alone, and that is what a model reads.
		end.Error += ": " + reason
		frames = eventFrame(ProcessEvent{Data: &ProcessData{Stderr: []byte("caisson: the command failed: " + reason + "\n"), Notice: true}})
	}
	return append(append(frames, eventFrame(ProcessEvent{End: end})...), endFrame(nil)...)
}

// describeExit has the words that E2B's CLI compares with.
func describeExit(exit wire.Exit) string {
	if exit.Signal != 0 {
		return "signal: " + unix.Signal(exit.Signal).String()
	}
	return fmt.Sprint("exit status ", exit.Code)
}
