package guest

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

var errEmptyCommand = wire.Errorf(wire.CodeInvalid, "the command is empty")

// process is a running command. It outlives the streams that watch it.
type process struct {
	*child
	command wire.Command
	stdin   *os.File // or its terminal's keyboard; nil if it was started with neither
	// writing is held by the one call that may write to stdin.
	writing chan struct{}
	ended   chan struct{}
	result  wire.Exit // set before ended is closed

	mu       sync.Mutex // guards watchers, which is replaced rather than changed
	watchers []*wire.Stream
}

func (a *agent) start(stream *wire.Stream, command wire.Command) (wire.Exit, error) {
	p, begin, err := a.newProcess(command)
	if err != nil {
		return wire.Exit{}, err
	}
	a.processes.Add(wire.Process{PID: p.pid, Command: command}, p)
	p.addWatcher(stream)
	p.redirect(p.broadcast)
	begin()
	go a.supervise(p)
	return p.await(stream)
}

// newProcess returns a process whose output starts to flow when begin is called.
func (a *agent) newProcess(command wire.Command) (_ *process, begin func(), err error) {
	if len(command.Argv) == 0 {
		return nil, nil, errEmptyCommand
	}
	as, err := a.account(command.User)
	if err != nil {
		return nil, nil, err
	}
	p := &process{command: command, writing: make(chan struct{}, 1), ended: make(chan struct{})}
	l := launch{argv: command.Argv, env: a.environment(as, command.Env), dir: a.workDir(as, command.Dir), as: as}
	if err := a.adaptShell(&l); err != nil {
		return nil, nil, err
	}

	if command.Terminal != nil {
		if p.child, p.stdin, err = a.spawnOnTerminal(l, *command.Terminal); err != nil {
			return nil, nil, err
		}
		return p, p.pump, nil
	}

	if k := a.contexts.takeKernelFor(l); k != nil {
		p.child = k.child
		if command.Stdin {
			p.stdin = k.scriptStdin
		} else {
			k.scriptStdin.Close()
		}
		return p, func() { k.becomeScript(l) }, nil
	}

	if command.Stdin {
		p.stdin, l.stdin, err = pipe(writeEnd, as)
	} else {
		l.stdin, err = openNull()
	}
	if err != nil {
		return nil, nil, err
	}
	defer quietClose(l.stdin)
	if p.child, err = a.spawn(l); err != nil {
		p.stdin.Close()
		return nil, nil, err
	}
	return p, p.pump, nil
}

func (a *agent) supervise(p *process) {
	var timeout <-chan time.Time
	if p.command.Timeout > 0 {
		timeout = time.After(p.command.Timeout)
	}
	for silent := p.outlets[0].ended; !p.hasExited(); {
		select {
		case <-p.exited:
		case <-silent:
			a.reaper.reap() // it has most likely exited, and SIGCHLD takes two more threads to say so
			silent = nil
		case <-timeout:
			a.jobs.blame(p.job.name, wire.LimitTime)
			p.job.kill()
		}
	}
	a.processes.Remove(p)
	p.stdin.Close()
	p.result = p.finish()
	close(p.ended)
}

func (a *agent) attach(stream *wire.Stream, selector wire.Selector) (wire.Exit, error) {
	p, err := a.processes.Find(selector)
	if err != nil {
		return wire.Exit{}, err
	}
	p.addWatcher(stream)
	return p.await(stream)
}

func (p *process) addWatcher(stream *wire.Stream) {
	_ = stream.SendJSON(wire.KindStarted, wire.Started{PID: p.pid, Terminal: p.command.Terminal != nil}) // await sees a closed stream
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers = append(slices.Clip(p.watchers), stream)
}

func (p *process) await(stream *wire.Stream) (wire.Exit, error) {
	select {
	case <-p.ended:
		return p.result, nil
	case <-stream.Context().Done():
		p.mu.Lock()
		defer p.mu.Unlock()
		p.watchers = slices.DeleteFunc(slices.Clone(p.watchers), func(s *wire.Stream) bool { return s == stream })
		return wire.Exit{}, stream.Context().Err()
	}
}

func (p *process) broadcast(kind wire.Kind, data []byte) {
	p.mu.Lock()
	watchers := p.watchers
	p.mu.Unlock()
	for _, watcher := range watchers {
		_ = watcher.Send(kind, data) // await drops a watcher that has gone
	}
}

func (a *agent) input(ctx context.Context, input wire.Input) error {
	p, err := a.processes.Find(input.Selector)
	if err != nil {
		return err
	}
	write := writeUntil
	switch hasTerminal := p.command.Terminal != nil; {
	case hasTerminal && (!input.Terminal || input.Close):
		return wire.Errorf(wire.CodeInvalid, "process %d has a terminal, not a stdin: send it pty input, and Ctrl-D (0x04) to end that", p.pid)
	case hasTerminal:
		write = typeInto
	case input.Terminal || input.Size != nil:
		return wire.Errorf(wire.CodeInvalid, "process %d has no terminal", p.pid)
	case p.stdin == nil:
		return wire.Errorf(wire.CodeInvalid, "process %d has no stdin: start the command with stdin enabled", p.pid)
	}
	if input.Size != nil {
		if err := resize(p.stdin, *input.Size); err != nil || len(input.Data) == 0 {
			return err
		}
	}
	select {
	case p.writing <- struct{}{}:
		defer func() { <-p.writing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if len(input.Data) > 0 {
		err = write(ctx, p.stdin, input.Data)
	}
	if errors.Is(err, os.ErrClosed) || errors.Is(err, unix.EPIPE) || errors.Is(err, unix.EIO) {
		return wire.Errorf(wire.CodeInvalid, "the stdin of process %d is closed", p.pid)
	}
	if input.Close {
		p.stdin.Close()
	}
	return err
}

// writeUntil gives up on a reader that does not read when ctx ends.
func writeUntil(ctx context.Context, pipe *os.File, data []byte) error {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = pipe.SetWriteDeadline(time.Now())
		close(interrupted)
	})
	_, err := pipe.Write(data)
	if !stop() {
		<-interrupted
		_ = pipe.SetWriteDeadline(time.Time{})
	}
	return err
}

func (a *agent) signal(request wire.Signal) error {
	p, err := a.processes.Find(request.Selector)
	if err != nil {
		return err
	}
	if unix.Signal(request.Number) == unix.SIGKILL {
		p.job.kill()
		select {
		case <-p.exited:
			a.processes.Remove(p) // a list that follows must not show it
		case <-time.After(time.Second):
		}
		return nil
	}
	if err := unix.Kill(-p.pid, unix.Signal(request.Number)); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}
