package guest

import (
	"context"
	"encoding/json"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/guest/roster"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// interruptPatience is how long a cell may ignore its interrupt while another
// waits. After that its kernel is killed.
const interruptPatience = 10 * time.Second

// flushDelay lets all the events of a short cell reach the host in one write.
const flushDelay = 10 * time.Millisecond

func (a *agent) execute(stream *wire.Stream, cell wire.Cell) (wire.CellEnd, error) {
	c, err := a.contextOf(cell)
	if err != nil {
		return wire.CellEnd{}, err
	}
	ctx := stream.Context()
	if err := c.takeTurn(ctx); err != nil {
		return wire.CellEnd{}, err
	}
	defer c.endTurn()
	c.mu.Lock()
	c.used = true
	c.mu.Unlock()

	if k := c.current(); k != nil && k.hasExited() {
		notice := "caisson: the kernel had ended since the last cell, so its variables are gone\n"
		if c.stopKernel().Limit == wire.LimitMemory {
			notice = "caisson: the kernel had run out of memory since the last cell, so its variables are gone\n"
		}
		_ = stream.Send(wire.KindStderr, []byte(notice)) // runCell sees a closed stream
	}
	k, err := a.ensureKernel(ctx, c)
	if err != nil {
		return wire.CellEnd{}, err
	}

	k.job.forgive()
	k.redirect(func(kind wire.Kind, data []byte) { _ = stream.Send(kind, data) })
	defer k.redirect(nil)
	failed, alive := c.runCell(k, stream, cell)
	switch {
	case !alive:
		exit := c.stopKernel()
		return wire.CellEnd{Died: &exit, Limit: exit.Limit}, nil
	case failed:
		return wire.CellEnd{Limit: k.job.explainFailure()}, nil
	}
	return wire.CellEnd{}, nil
}

func (a *agent) contextOf(cell wire.Cell) (*codeContext, error) {
	if cell.Context != "" {
		return a.contexts.Find(cell.Context)
	}
	language, err := canonicalLanguage(cell.Language)
	if err != nil {
		return nil, err
	}
	return a.contexts.defaultFor(language), nil
}

func (c *codeContext) takeTurn(ctx context.Context) error {
	select {
	case c.turn <- struct{}{}:
	default:
		if err := c.waitForTurn(ctx); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.removed {
		c.endTurn()
		return roster.NoContext(c.ID)
	}
	return nil
}

// waitForTurn keeps telling the holder that it is waited for. The signal is
// unbuffered, so only a holder that is listening gets it.
func (c *codeContext) waitForTurn(ctx context.Context) error {
	for {
		select {
		case c.turn <- struct{}{}:
			return nil
		case c.wanted <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

type cellStarted struct {
	Count int `json:"execution_count"`
}

// runCell forwards a cell's events until it is done or its kernel is not alive.
func (c *codeContext) runCell(k *kernel, stream *wire.Stream, cell wire.Cell) (failed, alive bool) {
	if k.send("execute", map[string]any{"code": cell.Code, "env": cell.Env}) != nil {
		return false, false
	}
	// Each of these is armed by the one before. A kernel ignores an interrupt
	// while idle, so one that announces its cells gets none before that.
	var abandoned, wanted <-chan struct{}
	var overdue, flushing <-chan time.Time
	queue := func(kind wire.Kind, payload []byte) {
		if _ = stream.Queue(kind, payload); flushing == nil {
			flushing = time.After(flushDelay)
		}
	}
	begin := func(count int) {
		abandoned = stream.Context().Done()
		started, _ := json.Marshal(wire.Started{ExecutionCount: count}) // it is plain data
		queue(wire.KindStarted, started)
	}
	// Python does not say that it has started, since that would wake the agent in the middle of every short cell.
	unannounced := c.Language == "python"
	if k.cells++; unannounced {
		begin(k.cells)
	}
	// What was printed before an event was in the pipes when that was read.
	flushed := 0
	flushOutput := func(before kernelEvent) {
		if before.batch != flushed {
			k.flush()
		}
		flushed = before.batch
	}
	for {
		select {
		case event, open := <-k.events:
			if !open {
				k.awaitExit()
				return failed, false
			}
			switch event.kind {
			case "started":
				var started cellStarted
				_ = json.Unmarshal(event.body, &started) // zero is no count
				begin(started.Count)
			case "result":
				flushOutput(event)
				queue(wire.KindResult, event.body)
			case "error":
				failed = true
				flushOutput(event)
				queue(wire.KindRaised, event.body)
			case "done":
				flushOutput(event)
				return failed, true
			}
		case <-flushing:
			_, flushing = stream.Flush(), nil
		case <-abandoned:
			if unannounced {
				_ = k.send("interrupt", struct{}{}) // so that it keeps a signal which comes ahead of the cell
			}
			_ = unix.Kill(-k.pid, unix.SIGINT)
			abandoned, overdue = nil, time.After(interruptPatience)
		case <-overdue:
			wanted = c.wanted
		case <-wanted:
			// The exit is left for the next cell to find, and to report.
			k.job.kill()
			<-k.exited
			return true, true
		case <-k.exited:
			return failed, false
		}
	}
}

// awaitExit lets a kernel that has closed its socket end by itself, so that
// its own status is reported rather than the kill that would follow.
func (k *kernel) awaitExit() {
	select {
	case <-k.exited:
	case <-time.After(time.Second):
	}
}
