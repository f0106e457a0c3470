package control

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// start runs the server, in the sandbox that it had if that is still there.
func (h *mcpHost) start(ctx context.Context) (_ gateway.Conn, err error) {
	g := h.current.Load()
	if g != nil {
		if err := h.control.checkNotStopped(ctx, g.entry); err != nil {
			return nil, err
		}
	}
	if g == nil || h.control.IsRunning(g.record.ID) != nil {
		if g, err = h.furnish(ctx); err != nil {
			return nil, err
		}
	}
	command, err := h.command(ctx, g)
	if err != nil {
		return nil, err
	}
	details := audit.Details{"argv": append([]string{h.plan.Config.Command}, h.plan.Config.Args...), "env": envNames(command.Env), "program": h.plan.Program}
	if err := h.Record("mcp.start", details); err != nil {
		return nil, err
	}
	p := &mcpProcess{host: h, guest: g, ended: make(chan struct{}), logging: rate.NewLimiter(100, 1000)}
	p.ctx, p.stop = context.WithCancel(context.WithoutCancel(ctx))
	started := make(chan struct{})
	stdout, write := io.Pipe()
	p.stdout, p.lines = stdout, bufio.NewReaderSize(stdout, 64<<10)
	go func() {
		defer close(p.ended)
		p.err = p.watch(command, started, write)
		write.CloseWithError(p.err)
	}()
	select {
	case <-started:
		return p, nil
	case <-p.ended:
		p.stop()
		return nil, p.err
	case <-ctx.Done():
		p.stop()
		<-p.ended
		return nil, ctx.Err()
	}
}

// mcpProcess is a server's stdio. Its stdout is not guarded as bytes: the gateway guards each message in it.
type mcpProcess struct {
	host   *mcpHost
	guest  *Guest
	ctx    context.Context
	stop   context.CancelFunc
	pid    int
	stdout *io.PipeReader
	lines  *bufio.Reader
	// err is set before ended is closed.
	err   error
	ended chan struct{}
	// stopping is set once the gateway has asked it to end.
	stopping atomic.Bool

	mu      sync.Mutex // guards the fields below
	said    tail
	partial []byte
	logging *rate.Limiter
}

func (p *mcpProcess) watch(command wire.Command, started chan struct{}, stdout io.Writer) error {
	h, g := p.host, p.guest
	s, err := h.control.newScreen(p.ctx, g.record, mcpChannel, audit.Details{"server": h.plan.Name, "method": "stderr"})
	if err != nil {
		return err
	}
	stderr := s.Output(p.log)
	exit, err := h.control.node.Watch(p.ctx, g.record.ID, wire.Request{Start: &command}, node.Watcher{
		Started: func(pid int) error {
			p.pid = pid
			close(started)
			return nil
		},
		Output: func(message wire.Message) error {
			if message.Kind != wire.KindStdout {
				return stderr.Pass(message)
			}
			_, _ = stdout.Write(message.Payload) // nothing reads it once the server is being stopped
			return nil
		},
	})
	stderr.Close(err == nil)
	if p.noteExit(exit, err); err != nil {
		return h.public(err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return fault.New(fault.Gone, "%s", h.Conceal(g.explainEnd(exit, p.said.String())))
}

func (p *mcpProcess) noteExit(exit wire.Exit, err error) {
	event := p.host.event("mcp.exit", audit.Details{"stopped": p.stopping.Load() || p.ctx.Err() != nil})
	if err == nil {
		event.Source, event.Details["code"], event.Details["signal"] = audit.Guest, exit.Code, exit.Signal
		if exit.Limit != "" {
			event.Details["limit"] = exit.Limit
		}
	} else if ended, ok := errors.AsType[*node.EndedError](err); ok {
		event.Details["error"] = "its sandbox has ended: " + ended.Reason
	} else if p.ctx.Err() == nil {
		event.Details["error"] = audit.Text(p.host.Conceal(outcomeOf(err)))
	}
	p.host.control.note(event)
}

// log passes on whole lines of stderr, as a client would have had them.
func (p *mcpProcess) log(message wire.Message) error {
	const longest = 8 << 10
	p.mu.Lock()
	defer p.mu.Unlock()
	for part := range bytes.Lines(message.Payload) {
		if len(p.partial) <= longest {
			p.partial = append(p.partial, part...)
		}
		if !bytes.HasSuffix(part, []byte("\n")) {
			break
		}
		if line := p.host.Conceal(strings.TrimSpace(string(p.partial))); line != "" && p.logging.Allow() {
			p.host.request.Tell(fmt.Sprintf("%s | %.2000s", p.host.plan.Name, line))
		}
		p.partial = p.partial[:0]
	}
	return p.said.add(message.Payload)
}

func (p *mcpProcess) Read() ([]byte, error) {
	line, err := gateway.ReadLine(p.lines, gateway.MaxMessage)
	if errors.Is(err, gateway.ErrTooLarge) {
		err = fmt.Errorf("it sent too much: %w", err)
	}
	return line, err
}

func (p *mcpProcess) input(ctx context.Context, data []byte, last bool) error {
	input := wire.Input{Selector: wire.Selector{PID: p.pid}, Data: data, Close: last}
	return p.host.control.node.Do(ctx, p.guest.record.ID, wire.Call{Request: wire.Request{Input: &input}})
}

func (p *mcpProcess) Write(message []byte) error {
	for chunk := range slices.Chunk(append(message, '\n'), inputChunk) {
		if err := p.input(p.ctx, chunk, false); err != nil {
			select {
			case <-p.ended: // which says more
				return p.err
			case <-time.After(time.Second):
				return p.host.public(err)
			}
		}
	}
	return nil
}

func (p *mcpProcess) Close() error {
	defer func() { <-p.ended }()
	defer p.stop()
	p.stopping.Store(true)
	p.stdout.Close()
	ctx, cancel := context.WithTimeout(p.ctx, goodbye)
	defer cancel()
	_ = p.input(ctx, nil, true) // it is killed otherwise
	select {
	case <-p.ended:
		return nil
	case <-ctx.Done():
	}
	ctx, cancel = context.WithTimeout(p.ctx, 5*time.Second)
	defer cancel()
	c, kill := p.host.control, wire.Signal{Selector: wire.Selector{PID: p.pid}, Number: int(unix.SIGKILL)}
	if err := c.node.Do(ctx, p.guest.record.ID, wire.Call{Request: wire.Request{Signal: &kill}}); err != nil && !fault.Is(err, fault.NotFound) {
		_ = c.node.Kill(p.guest.record.ID) // its guest agent hangs too
	}
	return nil
}
