package wasmguest

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"
	"sync/atomic"
	"time"

	wasi "github.com/tetratelabs/wazero/experimental/sys"
	"github.com/tetratelabs/wazero/sys"

	"github.com/caisson-sandbox/caisson/internal/wasmguest/contract"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// channelName is a file that only a kernel sees.
	channelName = "dev/caisson"
	// interruptPatience is how long JavaScript has to leave a cell. Nothing can interrupt the others, which are killed at once.
	interruptPatience = time.Second
)

var (
	//go:embed kernels/python.py
	pythonKernel string
	//go:embed kernels/inspect.js
	inspectSource string
	//go:embed kernels/javascript.js
	javaScriptKernel string
)

func hasKernel(language string) bool {
	return language == contract.Python || language == contract.JavaScript
}

// kernel is a process that runs cells. It reads a line of JSON for each, and
// answers with the events "result", "error" and "done", which are those of the Linux tiers.
type kernel struct {
	outlet
	process  *process
	requests *inlet
	// cell ends when the current one is to stop.
	cell atomic.Pointer[context.Context]
	// done has the limit that each cell failed at, if any.
	done  chan wire.Limit
	ended chan struct{}
	exit  wire.Exit // set before ended is closed

	// These belong to the process. squeezed is set from when a cell runs out of memory
	// until one succeeds, and stuck if it has then used up its headroom too.
	failed, squeezed, stuck bool
}

func (w *worker) execute(stream *wire.Stream, cell wire.Cell) (wire.CellEnd, error) {
	c, err := w.contextOf(cell)
	if err != nil {
		return wire.CellEnd{}, err
	}
	if err := c.takeTurn(stream.Context()); err != nil {
		return wire.CellEnd{}, err
	}
	defer c.endTurn()
	k := c.kernel
	if k != nil && k.process.ctx.Err() != nil {
		k = nil
		_ = stream.Queue(wire.KindStderr, []byte("caisson: the kernel had ended since the last cell, so its variables are gone\n"))
	}
	isNew := k == nil
	if isNew {
		if k, err = w.newKernel(c.Context, cell); err != nil {
			return wire.CellEnd{}, err
		}
		c.setKernel(k)
	}
	c.cells++
	k.watch(stream, fmt.Appendf(nil, `{"executionCount":%d}`, c.cells))
	defer k.leave(stream)
	work, interrupt := context.WithCancel(k.process.ctx)
	defer interrupt()
	if k.cell.Store(&work); isNew {
		go func() {
			k.exit = k.process.run()
			close(k.ended)
		}()
	}
	if c.Language == contract.JavaScript {
		cell.Code = redeclarable(cell.Code)
	}
	request, _ := json.Marshal(map[string]any{"code": cell.Code, "env": cell.Env, "count": c.cells}) // it is plain data
	_ = k.requests.send(k.process.ctx, append(request, '\n'))                                        // its end is seen below

	select {
	case limit := <-k.done:
		return wire.CellEnd{Limit: limit}, nil
	case <-k.ended:
		c.setKernel(nil)
		return k.explainEnd(c.Language), nil
	case <-stream.Context().Done():
	}
	if interrupt(); c.Language == contract.JavaScript {
		select {
		case <-k.done:
			return wire.CellEnd{}, nil
		case <-k.ended:
		case <-time.After(interruptPatience):
		}
	}
	k.process.kill(byKill)
	if <-k.ended; !hasKernel(c.Language) {
		c.setKernel(nil) // it had no variables to lose
	}
	return wire.CellEnd{}, nil
}

// newKernel returns one that has not started. For a language without a kernel, it is a run of the one cell.
func (w *worker) newKernel(spec wire.Context, cell wire.Cell) (*kernel, error) {
	argv, env, oneCell := []string{spec.Language}, map[string]string(nil), !hasKernel(spec.Language)
	if spec.Language == contract.Python {
		argv = append(argv, "-c", pythonKernel)
	} else if oneCell {
		argv, env = slices.Concat(argv, w.config.Interpreters[spec.Language].Cell, []string{cell.Code}), cell.Env
	}
	p, err := w.newProcess(argv, env, spec.Dir)
	if err != nil {
		return nil, err
	}
	k := &kernel{process: p, requests: newInlet(), done: make(chan wire.Limit, 1), ended: make(chan struct{})}
	if p.output, k.requests.owner = k.write, p; !oneCell {
		p.kernel = k
	}
	p.stdin.close()
	return k, nil
}

func (k *kernel) explainEnd(language string) wire.CellEnd {
	if hasKernel(language) {
		return wire.CellEnd{Died: &k.exit, Limit: k.exit.Limit}
	}
	if k.exit.Code != 0 {
		value := fmt.Sprintf("%s ended with status %d", language, k.exit.Code)
		raised, _ := json.Marshal(wire.Raised{Name: "ExitError", Value: value, Traceback: "ExitError: " + value})
		k.write(wire.KindRaised, raised)
	}
	return wire.CellEnd{Limit: k.exit.Limit}
}

// emit runs on the process's goroutine, so events and output keep their order.
func (k *kernel) emit(kind string, body []byte) {
	switch {
	case len(body) > wire.MaxMessage:
		k.write(wire.KindStderr, []byte("caisson: a result of more than 16MiB was left out\n"))
	case kind == "result":
		k.write(wire.KindResult, body)
	case kind == "error":
		k.failed = true
		k.write(wire.KindRaised, body)
	case kind == "done":
		if k.failed && k.stuck {
			panic(errNoMemory)
		}
		var limit wire.Limit
		if k.failed {
			limit = k.process.limit
		}
		k.squeezed, k.stuck = limit == wire.LimitMemory || k.squeezed && k.failed, false
		k.failed, k.process.limit = false, ""
		select {
		case k.done <- limit:
		default: // a cell can reach the channel too
		}
	}
}

// channel carries requests to a kernel, and lines of "<kind> <json>" from it.
type channel struct {
	wasi.UnimplementedFile
	kernel *kernel
	line   []byte
}

func (c *channel) Stat() (sys.Stat_t, wasi.Errno) {
	return sys.Stat_t{Mode: fs.ModeDevice, Nlink: 1}, 0
}

func (c *channel) Read(p []byte) (int, wasi.Errno) {
	n, _ := c.kernel.requests.Read(p) // it has no end
	return n, 0
}

func (c *channel) Write(p []byte) (int, wasi.Errno) {
	for piece := range bytes.Lines(p) {
		// What is kept of a line that is too long is enough for emit to refuse it.
		room := max(wire.MaxMessage+64-len(c.line), 0)
		if c.line = append(c.line, piece[:min(len(piece), room)]...); piece[len(piece)-1] == '\n' {
			kind, body, _ := bytes.Cut(c.line, []byte(" "))
			c.kernel.emit(string(kind), body)
			c.line = nil
		}
	}
	return len(p), 0
}
