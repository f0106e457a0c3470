package wasmguest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// command is a process that a caller started. It outlives the streams that watch it.
type command struct {
	*process
	outlet
	request wire.Command
	ended   chan struct{}
	result  wire.Exit // set before ended is closed
}

func (w *worker) start(stream *wire.Stream, request wire.Command) (wire.Exit, error) {
	if request.Terminal != nil {
		return wire.Exit{}, lacks("terminals")
	}
	if err := w.checkUser(request.User); err != nil {
		return wire.Exit{}, err
	}
	argv, err := withoutShell(request.Argv)
	if err != nil {
		return wire.Exit{}, err
	}
	p, err := w.newProcess(argv, request.Env, resolve(request.Dir))
	if err != nil {
		return wire.Exit{}, err
	}
	c := &command{process: p, request: request, ended: make(chan struct{})}
	if p.output = c.write; !request.Stdin {
		p.stdin.close()
	}
	w.commands.Add(wire.Process{PID: p.pid, Command: request}, c)
	c.greet(stream)
	go func() {
		if request.Timeout > 0 {
			defer time.AfterFunc(request.Timeout, func() { p.kill(byTimeout) }).Stop()
		}
		c.result = p.run()
		w.commands.Remove(c)
		close(c.ended)
	}()
	return c.await(stream)
}

func (w *worker) attach(stream *wire.Stream, selector wire.Selector) (wire.Exit, error) {
	c, err := w.commands.Find(selector)
	if err != nil {
		return wire.Exit{}, err
	}
	c.greet(stream)
	return c.await(stream)
}

func (c *command) greet(stream *wire.Stream) { c.watch(stream, fmt.Appendf(nil, `{"pid":%d}`, c.pid)) }

func (c *command) await(stream *wire.Stream) (wire.Exit, error) {
	defer c.leave(stream)
	select {
	case <-c.ended:
		return c.result, nil
	case <-stream.Context().Done():
		return wire.Exit{}, stream.Context().Err()
	}
}

func (w *worker) input(ctx context.Context, input wire.Input) error {
	c, err := w.commands.Find(input.Selector)
	switch {
	case err != nil:
		return err
	case input.Terminal || input.Size != nil:
		return lacks("terminals")
	case !c.request.Stdin:
		return wire.Errorf(wire.CodeInvalid, "process %d has no stdin: start the command with stdin enabled", c.pid)
	case len(input.Data) > 0:
		err = c.stdin.send(ctx, input.Data)
	}
	if errors.Is(err, errInputClosed) {
		return wire.Errorf(wire.CodeInvalid, "the stdin of process %d is closed", c.pid)
	}
	if input.Close {
		c.stdin.close()
	}
	return err
}

// signal does what Linux does by default, since a WASI program can handle none.
func (w *worker) signal(request wire.Signal) error {
	c, err := w.commands.Find(request.Selector)
	if err != nil {
		return err
	}
	switch unix.Signal(request.Number) {
	case 0, unix.SIGCHLD, unix.SIGCONT, unix.SIGURG, unix.SIGWINCH:
		return nil
	case unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU:
		return lacks("way to stop a program for a while")
	}
	c.kill(killed{Code: -1, Signal: request.Number})
	select {
	case <-c.ended:
	case <-time.After(time.Second): // its last output has no reader
		w.commands.Remove(c)
	}
	return nil
}
