package guest

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	kernelsDir = wire.AgentDir + "/kernels"
	// maxStartupOutput is how much is kept to explain a kernel that does not start.
	maxStartupOutput = 2048
)

var kernelCommands = map[string][]string{
	"python":     {"python3", wire.PythonRunner},
	"javascript": {"node", kernelsDir + "/node/main.js", "javascript"},
	"typescript": {"node", kernelsDir + "/node/main.js", "typescript"},
	"bash":       {"python3", "-I", "-S", kernelsDir + "/bash/main.py"},
}

// kernel is an interpreter process. docs/interpreter.md has its protocol.
type kernel struct {
	*child
	uid     int
	control quietSocket
	events  chan kernelEvent
	// cells, which needs the turn, counts those that it has been sent.
	cells int
	// scriptStdin is the stdin that the kernel takes if it becomes a script.
	scriptStdin *os.File
	// retired is closed when none will read events again.
	retired chan struct{}

	// answers holds the answer to an activity request, which needs no turn.
	answers    chan []byte
	asking     sync.Mutex // guards unanswered
	unanswered bool
}

type kernelEvent struct {
	kind string
	body []byte
	// batch is the same for events that were read together.
	batch int
}

func (a *agent) startKernel(ctx context.Context, spec wire.Context) (*kernel, error) {
	as, err := a.kernelAccount()
	if err != nil {
		return nil, err
	}
	l := launch{argv: kernelCommands[spec.Language], env: a.environment(as, nil), dir: cmp.Or(spec.Dir, a.contextDir()), as: as}
	if err := checkInterpreter(spec.Language, l); err != nil {
		return nil, err
	}
	k := &kernel{uid: as.uid, events: make(chan kernelEvent), retired: make(chan struct{}), answers: make(chan []byte, 1)}
	if err := a.spawnKernel(k, l); err != nil {
		k.control.Close()
		k.scriptStdin.Close()
		return nil, err
	}

	var mu sync.Mutex
	var output []byte
	k.redirect(func(_ wire.Kind, data []byte) {
		mu.Lock()
		defer mu.Unlock()
		output = append(output, data...)
		output = output[max(0, len(output)-maxStartupOutput):]
	})
	k.pump()
	go k.readEvents()
	if !k.await(ctx, "ready") {
		if exit := k.stop(); exit.Limit != "" {
			return nil, wire.Errorf(wire.CodeExhausted, "the %s kernel could not start within the sandbox's %s limit", spec.Language, exit.Limit)
		}
		return nil, wire.Errorf(wire.CodeFailed, "the %s kernel did not start: %s", spec.Language, output)
	}
	k.redirect(nil)
	return k, nil
}

func checkInterpreter(language string, l launch) error {
	needed := []string{l.argv[0]}
	if language == "bash" {
		needed = []string{"bash", l.argv[0]}
	}
	for _, program := range needed {
		if _, err := findProgram(program, l.env["PATH"], l.dir); err != nil {
			return wire.Errorf(wire.CodeInvalid,
				"%s cells need %s, which is not on this sandbox's PATH: install it, or use the code-interpreter-v1 template", language, program)
		}
	}
	return nil
}

func (a *agent) spawnKernel(k *kernel, l launch) (err error) {
	if l.stdin, err = openNull(); err != nil {
		return err
	}
	defer unix.Close(l.stdin)
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(sockets[1])
	k.control = newQuietSocket(sockets[0])
	var scriptStdin int
	if k.scriptStdin, scriptStdin, err = pipe(writeEnd, l.as); err != nil {
		return err
	}
	defer unix.Close(scriptStdin)
	l.extra = []int{sockets[1], scriptStdin}
	k.child, err = a.spawn(l)
	return err
}

// readEvents closes events when the kernel stops speaking its protocol.
func (k *kernel) readEvents() {
	defer close(k.events)
	socket := &eagerSocket{quietSocket: k.control}
	lines := bufio.NewScanner(socket)
	lines.Buffer(nil, wire.MaxMessage)
	for lines.Scan() {
		kind, body, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		if string(kind) == "activity" {
			select {
			case k.answers <- bytes.Clone(body):
			default: // none was asked for
			}
			continue
		}
		select {
		case k.events <- kernelEvent{string(kind), bytes.Clone(body), socket.reads}:
		case <-k.retired:
			return
		}
	}
}

func (k *kernel) send(kind string, body any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	_, err = k.control.Write(append(append([]byte(kind+" "), encoded...), '\n'))
	return err
}

// await reports whether the kernel sent an event of that kind before it or ctx ended.
func (k *kernel) await(ctx context.Context, kind string) bool {
	for {
		select {
		case event, open := <-k.events:
			if !open || event.kind == kind {
				return open
			}
		case <-k.exited:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// stop kills the kernel with its descendants, and says how it ended.
func (k *kernel) stop() wire.Exit {
	k.job.kill()
	<-k.exited
	k.retire()
	k.scriptStdin.Close()
	return k.finish()
}

func (k *kernel) retire() {
	close(k.retired)
	k.control.Close()
}

// becomeScript has an unused Python kernel run what the runner's command line
// asks for, which spares the script its imports.
func (k *kernel) becomeScript(l launch) {
	err := k.send("script", map[string]any{
		"argv": l.argv[len(scriptCommand):], "env": l.env, "cwd": l.dir,
		"uid": l.as.uid, "gid": l.as.gid, "groups": l.as.groups,
	})
	if err != nil {
		k.job.kill()
	}
	k.retire()
}
