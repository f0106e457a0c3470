package control

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/mcp/launch"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/template"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// mcpLabel is the metadata that says whose a sandbox is.
	mcpLabel = "mcp-server"
	// hostFiles is where a read-only root has what others have at the host's own paths.
	hostFiles    = wire.Home + "/host"
	uploadedFile = wire.Home + "/.upload.tar"
	// keptStderr is how much of what a failed command last said is shown.
	keptStderr = 1500
	// goodbye is how long a server has to end by itself, once its stdin is closed.
	goodbye    = 300 * time.Millisecond
	inputChunk = 256 << 10
)

// newSandbox makes one that no agent key can enter, so that none reads a server's output before the guard does,
// or uses its secrets without the rules for its tools.
func (h *mcpHost) newSandbox(ctx context.Context, network policy.Egress, mounts []MountRequest) (*Guest, error) {
	c := h.control
	request := CreateRequest{
		Template: cmp.Or(h.rules.Template, template.Base), Mounts: mounts,
		Metadata: map[string]string{ChoiceOneShot: "true", ChoiceProfile: h.profile.Name, mcpLabel: h.plan.Name},
	}
	if c.isWorker() && h.request.sandbox != "" && h.rules.Template != "" { // no front has seen this session
		if err := c.worker.Fronts.GrantServers(ctx, h.request.sandbox); err != nil {
			return nil, err
		}
	}
	from, err := c.findOrigin(ctx, h.by, &request)
	if err != nil {
		return nil, err
	}
	if from.capture != nil {
		from.capture.Close()
		return nil, fault.New(fault.Forbidden, "%s names a snapshot, which any key could have made: name a template or an image", h.rules.Key("template"))
	}
	e := c.newEntry(h.by, request, from)
	if err := c.prepare(ctx, h.by, e, request, from); err != nil {
		return nil, err
	}
	e.ownEgress, e.asked.ServesMCP = true, c.isWorker()
	profile := &e.record.Profile
	profile.ByOperator, profile.Egress, profile.HibernateAfter = true, network, 0
	if h.trusted {
		profile.Limits.Lifetime = endless
	}
	profile.Limits.Output = math.MaxInt64 // each message has a limit
	if _, err := c.launch(ctx, e, request, from); err != nil {
		return nil, err
	}
	g, err := c.enter(ctx, e)
	if err != nil {
		_ = c.node.Kill(e.read().ID) // it may have ended by itself
	}
	return g, err
}

// setUp runs a command of Caisson's own, whose writes raise no alert.
func (g *Guest) setUp(ctx context.Context, what string, command wire.Command) error {
	if err := g.audit("mcp.setup", audit.Details{"step": what}); err != nil {
		return err
	}
	if w := g.control.watchOf(g.record.ID); w != nil {
		w.settingUp.Store(true)
		defer w.settingUp.Store(false)
	}
	var said tail
	exit, err := g.control.node.Watch(ctx, g.record.ID, wire.Request{Start: &command}, node.Watcher{
		Started: func(int) error { return nil }, Output: func(message wire.Message) error { return said.add(message.Payload) },
	})
	if err == nil && (exit.Code != 0 || exit.Signal != 0) {
		return fault.New(fault.Invalid, "%s failed: %s", what, g.explainEnd(exit, g.guardedMessage(ctx, said.String())))
	}
	return err
}

func (g *Guest) explainEnd(exit wire.Exit, said string) string {
	reason := fmt.Sprint("it ended with the status ", exit.Code)
	if exit.Signal != 0 {
		reason = fmt.Sprint("it was killed by signal ", exit.Signal)
	}
	if exit.Limit != "" {
		reason += ": " + g.Explain(exit.Limit)
	}
	if denials := g.Denials(); len(denials) > 0 {
		reason += "; " + denials[len(denials)-1].Error()
	}
	if said != "" {
		reason += fmt.Sprintf("; it last said %q", said)
	}
	return reason
}

// tail keeps the last whole lines of an output.
type tail struct{ kept []byte }

func (t *tail) add(more []byte) error {
	if t.kept = append(t.kept, more...); len(t.kept) > keptStderr {
		_, lines, _ := bytes.Cut(t.kept[len(t.kept)-keptStderr:], []byte("\n"))
		t.kept = append(t.kept[:0], lines...)
	}
	return nil
}

func (t *tail) String() string { return strings.TrimSpace(string(t.kept)) }

// unpack extracts an archive below a folder, for the default user.
func (g *Guest) unpack(ctx context.Context, archive io.Reader, below string, except []string) error {
	file := wire.WriteFile{Path: wire.Path{Path: uploadedFile, User: g.owner()}}
	counted := &countedReader{Reader: archive}
	err := g.control.node.Do(ctx, g.record.ID, wire.Call{Request: wire.Request{WriteFile: &file}, Upload: counted})
	if g.noteTransfer("in", file.Path, counted.bytes.Load(), err); err != nil {
		return err
	}
	// The host's user may be root, whose home is closed.
	script := `mkdir -p "$0" && tar -xf ` + uploadedFile + ` -C "$0" --numeric-owner "$@" && rm ` + uploadedFile + ` && { [ ! -w /root ] || chmod a+x /root; }`
	command := wire.Command{Argv: []string{"sh", "-c", script, below}, User: file.User}
	for _, path := range except {
		command.Argv = append(command.Argv, "--exclude="+path[1:])
	}
	return g.setUp(ctx, "copying its files in", command)
}

// owner is who can write wherever the host's paths lead.
func (g *Guest) owner() string {
	if g.record.Profile.Sudo && !g.record.Profile.ReadOnlyRoot {
		return "root"
	}
	return ""
}

func (g *Guest) hostRoot() string {
	if g.owner() == "" {
		return hostFiles
	}
	return "/"
}

// furnish makes the server's sandbox, which can reach no mirror unless its own rules say so.
func (h *mcpHost) furnish(ctx context.Context) (*Guest, error) {
	var mounts []MountRequest
	paths := slices.Sorted(maps.Keys(h.rules.Volumes))
	for _, at := range paths {
		mounts = append(mounts, MountRequest{Name: h.rules.Volumes[at], Path: at})
	}
	g, err := h.newSandbox(ctx, h.profile.Egress, mounts)
	if err != nil {
		return nil, err
	}
	h.current.Store(g)
	h.ranIn = g.record.ID
	if h.packages != nil {
		err = g.unpack(ctx, h.packages.archive(), launch.Prefix, nil)
	}
	if err == nil && h.plan.Size > 0 {
		err = g.unpack(ctx, h.plan.Archive(), g.hostRoot(), paths)
	}
	if err != nil {
		h.current.Store(nil)
		_ = h.control.node.Kill(g.record.ID) // it may have ended by itself
		return nil, err
	}
	return g, nil
}

func (h *mcpHost) command(ctx context.Context, g *Guest) (wire.Command, error) {
	// A volume is at its own path, wherever the copies are.
	plan := *h.plan
	plan.HostPaths = slices.DeleteFunc(slices.Clone(plan.HostPaths), func(path string) bool { return h.rules.Volumes[path] != "" })
	command := wire.Command{Stdin: true}
	command.Argv, command.Env, command.Dir = plan.Below(g.hostRoot())
	// The broker's handle takes the place of whatever the file has there.
	for _, rule := range h.profile.Egress.Allow {
		if rule.Secret != "" {
			for _, name := range h.control.variablesOf(ctx, h.by.Team, rule.Secret) {
				delete(command.Env, name)
			}
		}
	}
	h.introduced.Do(func() {
		for _, notice := range plan.Notices {
			h.tell(notice)
		}
		if note := h.server().Note; note != "" && !h.request.Scan {
			h.tell(note)
		}
		for _, name := range slices.Sorted(maps.Keys(command.Env)) {
			if slices.Contains(plan.Credentials, command.Env[name]) {
				h.tell(fmt.Sprintf("the value of %s is inside its sandbox; a secret in %s would keep it out", name, h.rules.Key("egress.allow")))
			}
		}
	})
	if plan.FromPackage {
		program := cmp.Or(command.Argv[0], h.packages.main())
		if program == "" || strings.Contains(program, "/") {
			return command, fault.New(fault.Forbidden, "its package has no program, or several: name one, as in npx -p PACKAGE PROGRAM")
		}
		// By the search path, since a runner may also name a program of the template's.
		command.Argv = append([]string{"sh", "-c", `PATH="$0:$PATH"; exec "$@"`, path.Clean(plan.Bin()), program}, command.Argv[1:]...)
	}
	return command, checkEnv(command.Env)
}
