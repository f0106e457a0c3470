package client_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/caisson-sandbox/caisson/client"
)

func noProcesses(t *testing.T, sandbox *client.Sandbox) {
	t.Helper()
	eventually(t, "the command to end", func() bool {
		list, err := sandbox.Processes(t.Context())
		must(t, err)
		return len(list) == 0
	})
}

func TestCommands(t *testing.T) {
	sandbox := create(t, client.CreateOptions{Env: map[string]string{"A": "a"}, Memory: 256 << 20})
	ctx := t.Context()

	t.Run("options and exit status", func(t *testing.T) {
		command := client.Shell("echo $(whoami) $PWD $A $B; echo oops >&2; exit 6")
		command.User, command.Dir, command.Env = "root", "/tmp", map[string]string{"B": "b"}
		output, err := sandbox.Run(ctx, command)
		matches(t, err, client.ErrTask)
		equal(t, *as[*client.ExitError](t, err), client.ExitError{Code: 6})
		equal(t, string(output.Stdout)+string(output.Stderr), "root /tmp a b\noops\n")
	})
	t.Run("every byte of stdin comes back", func(t *testing.T) {
		data := make([]byte, 1<<20+1)
		_, _ = rand.Read(data)
		var streamed bytes.Buffer
		output, err := sandbox.Run(ctx, client.Command{Args: []string{"cat"}, Stdin: bytes.NewReader(data), Stdout: &streamed})
		must(t, err)
		equal(t, bytes.Equal(streamed.Bytes(), data) && len(output.Stdout) == 0, true)
	})
	t.Run("stdin that is cut short is not taken for the whole", func(t *testing.T) {
		broke := errors.New("broke")
		command := client.Shell("cat && touch whole")
		command.Stdin = io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broke))
		_, err := sandbox.Run(ctx, command)
		matches(t, err)
		equal(t, errors.Is(err, broke), true)
		noProcesses(t, sandbox)
		_, err = sandbox.Files().Stat(ctx, "whole")
		matches(t, err, client.ErrNotFound)
	})
	t.Run("limits", func(t *testing.T) {
		_, err := sandbox.Run(ctx, client.Command{Args: []string{"sleep", "600"}, Timeout: 100 * time.Millisecond})
		matches(t, err, client.ErrTask, client.ErrTimeout)
		_, err = sandbox.Run(ctx, client.Command{Args: []string{"python3", "-c", "import time\nx = []\nwhile 1: x.append(b'x' * 2**22); time.sleep(.02)"}})
		matches(t, err, client.ErrTask, client.ErrOutOfMemory)
	})
	t.Run("the end of the context kills what Run started", func(t *testing.T) {
		ctx, cancel := context.WithCancel(ctx)
		started := make(signalOnWrite, 1)
		go func() { <-started; cancel() }()
		_, err := sandbox.Run(ctx, client.Command{Args: []string{"sh", "-c", "echo; exec sleep 600"}, Stdout: started})
		matches(t, err, context.Canceled)
		noProcesses(t, sandbox)
	})
	t.Run("background, attach, input and signal", func(t *testing.T) {
		started, err := sandbox.Start(ctx, client.Command{Args: []string{"cat", "-u"}, KeepStdin: true})
		must(t, err)
		started.Detach()
		matches(t, started.Wait(), context.Canceled)

		other := caisson.Sandbox(sandbox.ID())
		list, err := other.Processes(ctx)
		must(t, err)
		equal(t, len(list) == 1 && list[0].PID == started.PID() && slices.Equal(list[0].Args, []string{"cat", "-u"}), true)
		output, writer := io.Pipe()
		attached, err := other.Attach(ctx, started.PID(), client.AttachOptions{Stdout: writer})
		must(t, err)
		must(t, attached.Input(ctx, []byte("again\n")))
		line, _ := bufio.NewReader(output).ReadString('\n')
		equal(t, line, "again\n")
		must(t, attached.Signal(ctx, client.SIGTERM))
		equal(t, as[*client.ExitError](t, attached.Wait()).Signal, client.SIGTERM)

		_, err = other.Attach(ctx, started.PID(), client.AttachOptions{})
		matches(t, err, client.ErrNotFound)
	})
	t.Run("a terminal", func(t *testing.T) {
		var screen bytes.Buffer
		drawn := make(signalOnWrite, 1)
		process, err := sandbox.Start(ctx, client.Command{
			Args: []string{"sh", "-c", "stty -echo; stty size; read word; stty size; echo $word $TERM >&2"}, Terminal: client.Size{Columns: 100, Rows: 30},
			Stdout: io.MultiWriter(&screen, drawn),
		})
		must(t, err)
		<-drawn
		must(t, process.Resize(ctx, client.Size{Columns: 50, Rows: 10}))
		must(t, process.Input(ctx, []byte("typed\r")))
		must(t, process.Wait())
		equal(t, screen.String(), "30 100\r\n10 50\r\ntyped xterm-256color\r\n")
	})
	t.Run("mistakes are nobody's failure", func(t *testing.T) {
		for _, command := range []client.Command{{}, {Args: []string{"true"}, Dir: "/none"}, {Args: []string{"true"}, Timeout: -1}} {
			_, err := sandbox.Run(ctx, command)
			matches(t, err, client.ErrInvalid)
		}
	})
}

func TestCells(t *testing.T) {
	sandbox := create(t, client.CreateOptions{Template: "code-interpreter-v1"})
	run := func(cell client.Cell) (client.Execution, error) { return sandbox.RunCell(t.Context(), cell) }

	execution, err := run(client.Cell{Code: "import matplotlib.pyplot as plt\nx = 6; print('out'); plt.plot([1, 2]); plt.show(); {'x': x}"})
	must(t, err)
	equal(t, len(execution.Results), 2)
	equal(t, execution.Stdout+execution.Text+string(execution.Results[1].JSON), "out\n{'x': 6}"+`{"x":6}`)
	equal(t, bytes.HasPrefix(execution.Results[0].PNG, []byte("\x89PNG")) && execution.Results[0].Chart != nil, true)

	execution, err = run(client.Cell{Code: "print('before'); 1 / 0"})
	matches(t, err, client.ErrTask)
	equal(t, as[*client.CellError](t, err).Name+execution.Stdout, "ZeroDivisionErrorbefore\n")

	_, err = run(client.Cell{Code: "while True: pass", Timeout: 100 * time.Millisecond})
	matches(t, err, client.ErrTask, client.ErrTimeout)

	// Code cannot put the blame on Caisson, by a name or by a result of the wrong type.
	_, err = run(client.Cell{Code: "class SandboxError(Exception): pass\nraise SandboxError('its runtime failed')"})
	matches(t, err, client.ErrTask)
	_, err = run(client.Cell{Code: "display({'text/html': [1], 'image/png': '*'}, raw=True)"})
	must(t, err)

	id, err := sandbox.NewContext(t.Context(), client.ContextOptions{Language: "bash", Dir: "/tmp"})
	must(t, err)
	var streamed strings.Builder
	_, err = run(client.Cell{Code: "echo $PWD $A", Context: id, Env: map[string]string{"A": "a"}, Stdout: &streamed})
	must(t, err)
	equal(t, streamed.String(), "/tmp a\n")
	must(t, sandbox.RemoveContext(t.Context(), id))
	_, err = run(client.Cell{Code: "true", Context: id})
	matches(t, err, client.ErrNotFound)

	execution, err = run(client.Cell{Code: "x * 7"})
	must(t, err)
	equal(t, execution.Text, "42")
}

func TestASandboxThatEndsUnderACallSaysWhoseFailureThatIs(t *testing.T) {
	calls := map[string]func(*testing.T, *client.Sandbox, io.Writer) error{
		"command": func(t *testing.T, sandbox *client.Sandbox, out io.Writer) error {
			_, err := sandbox.Run(t.Context(), client.Command{Args: []string{"sh", "-c", "echo; sleep 600"}, Stdout: out})
			return err
		},
		"cell": func(t *testing.T, sandbox *client.Sandbox, out io.Writer) error {
			_, err := sandbox.RunCell(t.Context(), client.Cell{Code: "echo; sleep 600", Language: "bash", Stdout: out})
			return err
		},
	}
	ends := []struct {
		cause client.Cause
		end   func(*testing.T, *client.Sandbox)
		blame []error
	}{
		{client.CauseKilled, func(t *testing.T, s *client.Sandbox) { must(t, s.Kill(t.Context())) }, nil},
		{client.CauseTimeout, func(t *testing.T, s *client.Sandbox) { must(t, s.SetTimeout(t.Context(), time.Millisecond)) }, []error{client.ErrTask, client.ErrTimeout}},
		{client.CauseCrashed, func(t *testing.T, s *client.Sandbox) { crash(t, s.ID()) }, []error{client.ErrCaisson}},
	}
	for name, call := range calls {
		for _, c := range ends {
			t.Run(name+" "+string(c.cause), func(t *testing.T) {
				sandbox := create(t, client.CreateOptions{Template: "code-interpreter-v1"})
				started, result := make(signalOnWrite, 1), make(chan error, 1)
				go func() { result <- call(t, sandbox, started) }()
				select {
				case <-started:
				case err := <-result:
					t.Fatalf("it ended too soon: %v", err)
				}
				c.end(t, sandbox)
				during := <-result
				_, described := sandbox.Info(t.Context())
				_, read := caisson.Sandbox(sandbox.ID()).Files().ReadFile(t.Context(), "any")
				for _, err := range []error{during, call(t, sandbox, nil), described, read} {
					matches(t, err, append(c.blame, client.ErrEnded)...)
					equal(t, as[*client.EndedError](t, err).Cause, c.cause)
				}
			})
		}
	}
}
