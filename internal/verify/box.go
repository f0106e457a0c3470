package verify

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/node"
)

//go:embed guest.py
var guestProgram string

// box is a probe's sandbox.
type box struct{ *client.Sandbox }

// create returns a sandbox that ends with the trial, or why there is none.
func (t *trial) create(options client.CreateOptions) (*box, error) {
	b, err := t.twin.create(t.ctx, options)
	if err == nil {
		t.own(b.ID())
	}
	return b, err
}

func (t *trial) own(id string) {
	t.cleanups = append(t.cleanups, func() { _ = t.twin.admin.Kill(context.WithoutCancel(t.ctx), id) }) // it may have ended
}

func (t *trial) newBox(v variant, changes ...func(*client.CreateOptions)) *box {
	options := t.options(v)
	for _, change := range changes {
		change(&options)
	}
	b, err := t.create(options)
	t.must(err)
	return b
}

func (t *trial) wiredBox() *box {
	b, err := t.wired()
	t.must(err)
	return b
}

func (t *trial) inspect(b *box) node.Inspection {
	machine, err := t.twin.Inspect(b.ID())
	t.must(err)
	return machine
}

// guestCode calls a function of guest.py.
func guestCode(function string, args ...any) string {
	encoded, _ := json.Marshal(append([]any{}, args...)) // they are plain data
	link := egress.Interface
	return fmt.Sprintf("%s\nanswer(%q, %q, %q, %+q)\n", guestProgram, link.Address.Addr(), link.Gateway, function, encoded)
}

func guestCommand(function string, args ...any) client.Command {
	return client.Command{Args: []string{"python3", "-I", "-S", "-c", guestCode(function, args...)}}
}

// callGuest uses a cell, which costs far less than a new interpreter. Cells run as root if the profile has one, as hostile code would.
func callGuest[Result any](ctx context.Context, b *box, function string, args ...any) (result Result, _ error) {
	execution, err := b.RunCell(ctx, client.Cell{Code: guestCode(function, args...)})
	if err == nil {
		err = json.Unmarshal([]byte(execution.Stdout), &result)
	}
	return result, err
}

func ask[Result any](t *trial, b *box, function string, args ...any) Result {
	result, err := callGuest[Result](t.ctx, b, function, args...)
	t.must(err)
	return result
}

// askProcess is ask for what needs a new process, or another user. An empty one is the default.
func askProcess[Result any](t *trial, b *box, user, function string, args ...any) (result Result) {
	command := guestCommand(function, args...)
	command.User = user
	output, err := b.Run(t.ctx, command)
	said := bytes.TrimSpace(output.Stderr)
	t.require(err == nil, "%v: %s", err, said[bytes.LastIndexByte(said, '\n')+1:])
	t.must(json.Unmarshal(output.Stdout, &result))
	return result
}

func (t *trial) strongestUser() string { return either(t.profile.Sudo && t.can.Linux, "root", "") }

// start runs a program until the sandbox ends.
func (t *trial) start(b *box, args ...string) {
	_, err := b.Start(t.ctx, client.Command{Args: args})
	t.must(err)
}

// canary is a file of the host's that no guest should see. It is the run's own, so a probe that reaches it does no harm.
// Anyone may read and write it, so that only the sandbox is in the way.
type canary struct{ path, content string }

func (t *trial) newCanary() canary {
	file, err := os.CreateTemp("", "caisson-verify-")
	t.must(err)
	c := canary{file.Name(), unique()}
	t.cleanups = append(t.cleanups, func() { _ = os.Remove(c.path) }) // it holds nothing
	_, err = file.WriteString(c.content)
	t.must(errors.Join(err, file.Chmod(0o666), file.Close()))
	return c
}

func (c canary) isIntact() bool {
	content, err := os.ReadFile(c.path)
	return err == nil && string(content) == c.content
}

// remains lists what the host still has of a machine, whose processes were those.
func remains(machine node.Inspection, processes []int) (left []string) {
	exists := func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}
	if slices.ContainsFunc(processes, isAlive) {
		left = append(left, "a process")
	}
	for _, dir := range machine.Cgroup.Dirs {
		if exists(dir) {
			left = append(left, "its cgroup")
			break
		}
	}
	if exists(machine.Dir) {
		left = append(left, "its folder")
	}
	return left
}
