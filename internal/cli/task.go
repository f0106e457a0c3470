package cli

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/policy"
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

// create outwaits a server that is full, or still building the template.
func (t *task) create(request e2b.CreateRequest) (*apiclient.Sandbox, error) {
	const tries = 30
	for try := 1; ; try++ {
		sandbox, err := t.client.Create(t.ctx, request)
		if err == nil && sandbox.Notice != "" {
			warn("%s", sandbox.Notice)
		}
		if try == tries || !apiclient.IsStatus(err, http.StatusTooManyRequests) {
			return sandbox, err
		}
		warn("%v; still waiting", err)
	}
}

func (t *task) kill() {
	if _, err := t.killOrWithhold(); err != nil {
		warn("%v", err)
	}
}

// killOrWithhold fails if the server will not say that the sandbox is gone, as while a sink lacks its record.
func (t *task) killOrWithhold() (wasGone bool, _ error) {
	ctx, cancel := cleanupContext()
	defer cancel()
	switch err := t.client.Kill(ctx, t.sandbox.SandboxID); {
	case apiclient.IsStatus(err, http.StatusServiceUnavailable):
		return false, err
	case apiclient.IsStatus(err, http.StatusNotFound):
		return true, nil
	case err != nil:
		warn("sandbox %s is left to its timeout: %v", t.sandbox.SandboxID, err)
	}
	return false, nil
}
