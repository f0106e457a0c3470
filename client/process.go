package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

// inputChunk is how much input one call carries.
const inputChunk = 256 << 10

// Signal is the number of a signal on Linux, whatever the caller runs on.
type Signal int

// Some signals. Any other can be sent by its number.
const (
	SIGHUP  Signal = 1
	SIGINT  Signal = 2
	SIGKILL Signal = 9
	SIGTERM Signal = 15
)

// Process is a command that is being followed.
type Process struct {
	sandbox  *Sandbox
	pid      int
	terminal bool

	// ctx lasts for as long as events does.
	ctx    context.Context
	detach context.CancelFunc
	events io.ReadCloser
	// inputFailure is why the command was killed, if its input was the reason.
	inputFailure atomic.Pointer[error]
	done         chan struct{}
	result       error // set before done is closed
}

// watch opens a stream of events, and reads it up to the start.
func (s *Sandbox) watch(ctx context.Context, method string, header http.Header, message object) (*Process, error) {
	header.Set("Content-Type", "application/connect+json")
	header.Set("Keepalive-Ping-Interval", "30") // within the patience of most proxies
	p := &Process{sandbox: s, done: make(chan struct{})}
	p.ctx, p.detach = context.WithCancel(ctx)
	response, err := s.send(p.ctx, daemonPort, request{method: http.MethodPost, path: processService + method, header: header, raw: encodeFrame(message)})
	if err != nil {
		p.detach()
		return nil, err
	}
	p.events = response.Body
	for {
		f, err := p.next()
		if err != nil {
			p.events.Close()
			p.detach()
			return nil, err
		}
		if f.Event.Start != nil {
			p.pid = f.Event.Start.PID
			return p, nil
		}
	}
}

// next returns an event of a command that has not ended yet.
func (p *Process) next() (frame, error) {
	f, err := readFrame(p.events)
	switch {
	case err != nil:
		return f, p.sandbox.broken(p.ctx, err)
	case f.Error != nil:
		return f, p.sandbox.explain(p.ctx, f.failure())
	case f.last:
		return f, p.sandbox.broken(p.ctx, errors.New("it did not say how the command ended"))
	}
	return f, nil
}

func (p *Process) follow(stdout, stderr io.Writer) {
	p.result = p.copyOutput(stdout, stderr)
	if failure := p.inputFailure.Load(); failure != nil {
		p.result = *failure
	}
	p.events.Close()
	p.detach()
	close(p.done)
}

func (p *Process) copyOutput(stdout, stderr io.Writer) error {
	for {
		f, err := p.next()
		if err != nil {
			return err
		}
		data := f.Event.Data
		if err := errors.Join(write(stdout, data.Stdout), write(stdout, data.PTY), write(stderr, data.Stderr)); err != nil {
			return err
		}
		if end := f.Event.End; end != nil {
			_, _ = io.Copy(io.Discard, p.events) // so that the connection is used again
			if end.ExitCode == 0 && end.Signal == 0 {
				return nil
			}
			return &ExitError{Code: end.ExitCode, Signal: end.Signal, Limit: end.Limit, Reason: end.Reason}
		}
	}
}

func write(to io.Writer, data []byte) (err error) {
	if to != nil && len(data) > 0 {
		_, err = to.Write(data)
	}
	return err
}

// feed kills a command whose input is cut short, or it would take a part for the whole.
func (p *Process) feed(from io.Reader, thenClose bool) {
	var err error
	for chunk, ended := make([]byte, inputChunk), false; err == nil && !ended; {
		n, readErr := from.Read(chunk)
		err, ended = p.Input(p.ctx, chunk[:n]), readErr != nil
		if ended && readErr != io.EOF {
			p.abandon(fmt.Errorf("reading the command's input: %w", readErr))
			return
		}
	}
	if err == nil && thenClose {
		err = p.CloseInput(p.ctx)
	}
	// Other errors mean that the command has ended or reads no more, which its events tell.
	if errors.Is(err, ErrCaisson) {
		p.abandon(err)
	}
}

func (p *Process) abandon(reason error) {
	if p.ctx.Err() == nil {
		p.inputFailure.Store(&reason)
		p.kill(p.ctx)
		p.detach()
	}
}

// kill works even if ctx has ended.
func (p *Process) kill(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = p.Signal(ctx, SIGKILL) // it may have ended, or its sandbox may
}

// PID is the command's process ID in the sandbox.
func (p *Process) PID() int { return p.pid }

// Wait returns when the command has ended and all its output is written. The
// error is an [ExitError] unless the status is 0. After [ErrUnreachable],
// [ErrPaused], a writer's error or the context's, the command may still be there.
func (p *Process) Wait() error {
	<-p.done
	return p.result
}

// Detach stops following the command, and leaves it running. No writer is
// called after it returns, and [Process.Wait] gives [context.Canceled].
func (p *Process) Detach() {
	p.detach()
	<-p.done
}

func (p *Process) call(ctx context.Context, method string, message object) error {
	message["process"] = object{"pid": p.pid}
	return p.sandbox.call(ctx, daemonPort, request{method: http.MethodPost, path: processService + method, json: message}, nil)
}

// Input writes to a command that has a terminal or [Command.KeepStdin]. It
// waits while the command does not read.
func (p *Process) Input(ctx context.Context, data []byte) error {
	stream := "stdin"
	if p.terminal {
		stream = "pty"
	}
	for chunk := range slices.Chunk(data, inputChunk) {
		if err := p.call(ctx, "SendInput", object{"input": object{stream: chunk}}); err != nil {
			return err
		}
	}
	return nil
}

// CloseInput ends the command's input. On a terminal, send Ctrl-D ("\x04") instead.
func (p *Process) CloseInput(ctx context.Context) error { return p.call(ctx, "CloseStdin", object{}) }

// Signal signals the command's process group. [SIGKILL] reaches all its descendants.
func (p *Process) Signal(ctx context.Context, signal Signal) error {
	return p.call(ctx, "SendSignal", object{"signal": signal})
}

// Resize changes the size of the command's terminal.
func (p *Process) Resize(ctx context.Context, size Size) error {
	return p.call(ctx, "Update", object{"pty": object{"size": size}})
}
