package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// signalGrace is how long a guest has to act on a signal that is meant to end it.
const signalGrace = 3 * time.Second

// signalled is why a task was given up.
type signalled unix.Signal

func (s signalled) Error() string { return unix.Signal(s).String() }

// task is one command in a sandbox, joined to this process's streams and signals.
type task struct {
	ctx            context.Context
	giveUp         context.CancelCauseFunc
	client         *apiclient.Client
	sandbox        *apiclient.Sandbox
	stdout, stderr io.Writer
	// pid is set while the command runs.
	pid     atomic.Int64
	denials []policy.Denial
	missing []string

	// screen is held to write output, and for as long as a question is open, whose answer goes to answers.
	screen  sync.Mutex
	answers atomic.Pointer[chan string]
}

func newTask(parent context.Context, client *apiclient.Client, stdout, stderr io.Writer) *task {
	t := &task{client: client, stdout: stdout, stderr: stderr}
	t.ctx, t.giveUp = context.WithCancelCause(parent)
	// A closed pipe must give an error and a background read must fail, so that we can clean up.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	signal.Ignore(unix.SIGTTIN)
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT)
	if !signal.Ignored(unix.SIGHUP) {
		signal.Notify(signals, unix.SIGHUP)
	}
	go t.passSignals(signals)
	return t
}

// passSignals gives the guest the first Ctrl-C to deal with, and gives up on the second.
func (t *task) passSignals(signals <-chan os.Signal) {
	var last time.Time
	for received := range signals {
		number := received.(unix.Signal)
		pid := int(t.pid.Load())
		if pid == 0 || time.Since(last) < signalGrace {
			t.giveUp(signalled(number))
			continue
		}
		last = time.Now()
		go func() { _ = t.sandbox.Signal(t.ctx, pid, int(number)) }() // it may have just ended
		if number != unix.SIGINT {
			time.AfterFunc(signalGrace, func() { t.giveUp(signalled(number)) })
		}
	}
}

func (t *task) run(command apiclient.Command) (*e2b.ProcessEnd, error) {
	command.Stdin = !isNull(os.Stdin)
	end, err := t.sandbox.Run(t.ctx, command, func(event e2b.ProcessEvent) (err error) {
		t.screen.Lock()
		defer t.screen.Unlock()
		switch data := event.Data; {
		case event.Start != nil:
			t.pid.Store(int64(event.Start.PID))
			if command.Stdin {
				go t.passStdin(event.Start.PID)
			}
		case data == nil:
		case data.Notice:
			t.denials = append(t.denials, data.Denials...)
			t.missing = append(t.missing, data.MissingCalls...)
		case len(data.Stdout) > 0:
			_, err = t.stdout.Write(data.Stdout)
		default:
			_, err = t.stderr.Write(data.Stderr)
		}
		if errors.Is(err, unix.EPIPE) {
			return signalled(unix.SIGPIPE)
		}
		return err
	})
	if pid := int(t.pid.Swap(0)); err != nil && pid != 0 {
		ctx, cancel := cleanupContext()
		defer cancel()
		_ = t.sandbox.Signal(ctx, pid, int(unix.SIGKILL)) // it may have ended with its sandbox
	}
	return end, err
}

// cleanupContext is for what must be done even after the task was given up.
func cleanupContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), 10*time.Second)
}

func isNull(file *os.File) bool {
	info, err := file.Stat()
	null, _ := os.Stat(os.DevNull)
	return err != nil || os.SameFile(info, null)
}

// passStdin goes on reading a terminal after the command's stdin has ended, for answers.
func (t *task) passStdin(pid int) {
	chunk, isTerminal := make([]byte, 256<<10), term.IsTerminal(int(os.Stdin.Fd()))
	for open := true; open || isTerminal; {
		n, err := os.Stdin.Read(chunk)
		switch {
		case isTerminal && t.takeAnswer(chunk[:n]), !open:
		case err != nil:
			_, open = t.sandbox.CloseStdin(t.ctx, pid), false
		default:
			open = t.sandbox.SendInput(t.ctx, pid, chunk[:n]) == nil // until the command ends, or closes its stdin
		}
		if err != nil {
			// After Ctrl-D it is still a terminal, and after a hang-up it is not.
			isTerminal = errors.Is(err, io.EOF) && term.IsTerminal(int(os.Stdin.Fd()))
		}
	}
}

// outcome is how a task ended. Its JSON is that of run --json.
type outcome struct {
	Status int `json:"exit_code"`
	// Limit is the limit that ended the code, and Reason says so in words.
	Limit  wire.Limit `json:"limit,omitempty"`
	Reason string     `json:"reason,omitempty"`
	// Error is set when Caisson failed or refused, rather than the code.
	Error string `json:"error,omitempty"`
	// Denials are what the code was refused on the network.
	Denials []policy.Denial `json:"denials,omitempty"`
	// MissingCalls are the system calls that failed code made, and that gVisor lacks.
	MissingCalls []string `json:"missing_calls,omitempty"`
	Sandbox      string   `json:"sandbox,omitempty"`
}

func failure(err error) outcome { return outcome{Status: statusRefused, Error: err.Error()} }

func limited(limit wire.Limit, reason string, otherwise int) outcome {
	switch limit {
	case wire.LimitTime:
		otherwise = statusTimeout
	case wire.LimitMemory:
		otherwise = statusMemory
	}
	return outcome{Status: otherwise, Limit: limit, Reason: reason}
}

func (t *task) conclude(end *e2b.ProcessEnd, err error) outcome {
	o := t.ending(end, err)
	if o.Denials, o.MissingCalls = t.denials, t.missing; t.sandbox != nil {
		o.Sandbox = t.sandbox.SandboxID
	}
	return o
}

func (t *task) ending(end *e2b.ProcessEnd, err error) outcome {
	if err == nil {
		if end.Signal != 0 {
			return limited(end.Limit, end.Reason, statusSignal+end.Signal)
		}
		return limited(end.Limit, end.Reason, end.ExitCode)
	}
	if number, ok := errors.AsType[signalled](errors.Join(context.Cause(t.ctx), err)); ok {
		return outcome{Status: statusSignal + int(number)}
	}
	if refusal, ok := errors.AsType[*apiclient.Error](err); ok && refusal.Code == "deadline_exceeded" {
		return limited(wire.LimitTime, "it reached its timeout", 0)
	}
	if t.sandbox != nil {
		ctx, cancel := cleanupContext()
		defer cancel()
		if record, _ := t.client.Describe(ctx, t.sandbox.SandboxID); record.Limit != "" {
			return limited(record.Limit, record.Reason, statusSignal+int(unix.SIGKILL))
		}
	}
	return failure(err)
}

// report tells the user what the guest's own output cannot, and returns the exit status.
func (o outcome) report() error {
	lacksRule := false
	for _, denial := range o.Denials {
		warn("network: %s", strings.TrimSpace(denial.Error()))
		lacksRule = lacksRule || strings.HasSuffix(denial.Rule, ".egress.allow")
	}
	if lacksRule {
		warn("caisson run takes --allow HOST and --allow-packages, and \"caisson policy suggest %s\" drafts rules", o.Sandbox)
	}
	if o.MissingCalls != nil {
		warn("%s", e2b.ExplainMissing(o.MissingCalls))
	}
	if o.Reason != "" {
		warn("the code failed: %s", o.Reason)
	}
	if o.Error != "" {
		warn("%s", o.Error)
	}
	return exitStatus(o.Status)
}
