package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// hangUpKeys leave a shell that does not answer, as in ssh.
const hangUpKeys = "\r~."

func endOf(exit *client.ExitError) *e2b.ProcessEnd {
	return &e2b.ProcessEnd{ExitCode: exit.Code, Signal: int(exit.Signal), Limit: wire.Limit(exit.Limit), Reason: exit.Reason}
}

func terminalSize() client.Size {
	columns, rows, _ := term.GetSize(int(os.Stdin.Fd())) // a serial line has none
	return client.Size{Columns: cmp.Or(columns, 80), Rows: cmp.Or(rows, 24)}
}

// runOnTerminal joins a command to the terminal on stdin, and leaves that as it found it.
func (t *task) runOnTerminal(sandbox *client.Sandbox, command client.Command) error {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, unix.SIGWINCH)
	defer signal.Stop(resized)

	stdin := int(os.Stdin.Fd())
	before, err := term.MakeRaw(stdin)
	if err != nil {
		return fmt.Errorf("setting up the terminal: %w", err)
	}
	// Stderr has only Caisson's closing lines, which wait for the terminal to be itself again.
	var notices bytes.Buffer
	command.Terminal, command.Stdout, command.Stderr = terminalSize(), os.Stdout, &notices
	onScreen := term.IsTerminal(int(os.Stdout.Fd()))
	if onScreen {
		command.Stdout = &screenFilter{to: os.Stdout}
	}
	defer func() {
		if onScreen {
			fmt.Print(screenReset)
		}
		// What was typed for the guest, and what the terminal answered it, must not reach the user's own shell.
		_ = discardInput(stdin) // neither works after a hang-up
		_ = term.Restore(stdin, before)
		_, _ = t.stderr.Write(notices.Bytes())
	}()

	ctx, stop := context.WithCancel(t.ctx)
	defer stop()
	process, err := sandbox.Start(ctx, command)
	if err != nil {
		return err
	}
	typed := make(chan []byte, 1024)
	go t.readKeys(ctx, typed)
	go func() {
		for {
			// Once the command has ended these fail, and Wait says why.
			select {
			case <-ctx.Done():
				return
			case keys := <-typed:
				_ = process.Input(ctx, keys)
			case <-resized:
				_ = process.Resize(ctx, terminalSize())
			}
		}
	}()
	if err = process.Wait(); t.ctx.Err() != nil {
		ctx, cancel := cleanupContext()
		defer cancel()
		_ = process.Signal(ctx, client.SIGHUP) // it may have ended with its sandbox
	}
	return err
}

// readKeys runs apart from the sending, so that hangUpKeys work on a guest that takes no input.
func (t *task) readKeys(ctx context.Context, typed chan<- []byte) {
	recent, buffer := []byte{'\r'}, make([]byte, 32<<10)
	for {
		n, err := os.Stdin.Read(buffer)
		if recent = append(recent, buffer[:n]...); err != nil || bytes.Contains(recent, []byte(hangUpKeys)) {
			t.giveUp(signalled(unix.SIGHUP))
			return
		}
		recent = recent[max(0, len(recent)-len(hangUpKeys)+1):]
		select {
		case typed <- bytes.Clone(buffer[:n]):
		case <-ctx.Done():
			return
		}
	}
}
