package guest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// warmCommandTimeout keeps an image's login scripts from holding up its snapshot.
const warmCommandTimeout = 10 * time.Second

// defaults are an image's choices for the calls that make none. Any may be empty.
type defaults struct{ user, home, dir string }

func (a *agent) currentDefaults() defaults {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.defaults
}

func (a *agent) setDefaults(d defaults) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.defaults = d
}

// adopt takes an image's USER, HOME and WORKDIR as far as the profile allows.
// What is wrong with them is left for the call that needs them to report.
func (a *agent) adopt(image wire.Warm) {
	d := defaults{user: image.User}
	if home := image.Env["HOME"]; path.IsAbs(home) {
		d.home = path.Clean(home)
	}
	if image.Dir != "" {
		d.dir = path.Join("/", image.Dir)
	}
	as, err := a.namedAccount(cmp.Or(d.user, wire.DefaultUser))
	demoted := err == nil && as.uid == 0 && !a.sudo
	if demoted {
		d.user, d.home = "", ""
		as, err = a.namedAccount(wire.DefaultUser)
	}
	if err == nil && a.readOnlyRoot {
		// No other home is writable.
		if d.home = wire.Home; d.user != "" {
			_ = os.Chown(wire.Home, as.uid, as.gid)
		}
	}
	if err == nil && d.dir != "" {
		a.makeWorkDir(d.dir, as)
		if demoted && a.act(as, func() error { return unix.Stat(d.dir+"/.", new(unix.Stat_t)) }) != nil {
			d.dir = "" // it is root's own
		}
	}
	a.setDefaults(d)
}

func (a *agent) makeWorkDir(dir string, owner account) {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) && a.settingsRoot.MkdirAll(inSettingsRoot(dir), 0o755) == nil {
		_ = a.settingsRoot.Chown(inSettingsRoot(dir), owner.uid, owner.gid)
	}
}

// workDir resolves a command's or a context's directory.
func (a *agent) workDir(as account, dir string) string {
	if dir = cmp.Or(dir, a.currentDefaults().dir); dir != "" {
		return as.resolve(dir)
	}
	if checkDir(as.home) != nil {
		return "/" // system accounts have homes such as /nonexistent
	}
	return as.home
}

// kernelAccount is the image's user. With none it is root where that is
// allowed, as on E2B, where cells install system packages.
func (a *agent) kernelAccount() (account, error) {
	if a.sudo && a.currentDefaults().user == "" {
		return a.account("root")
	}
	return a.account("")
}

// contextDir is where a context that names no directory runs.
func (a *agent) contextDir() string {
	as, err := a.account("")
	if err != nil {
		return wire.Home
	}
	return a.workDir(as, "")
}

// warm runs what a first caller will, so that its files and pages are at hand.
// An image may lack any of it.
func (a *agent) warm(ctx context.Context, request wire.Warm) error {
	a.addEnv(request.Env)
	a.adopt(request)
	// A container's first comes as it boots, when a caller may be waiting. Its pool sends another.
	if c := a.jobs.container; c != nil && a.isFirst(&c.configured) && len(request.Languages) == 0 {
		return nil
	}
	p, begin, err := a.newProcess(wire.Command{Argv: []string{bash, "-l", "-c", "true"}, Timeout: warmCommandTimeout})
	if err == nil {
		begin()
		a.supervise(p)
	}
	rehearseCodec()
	for _, language := range request.Languages {
		if err := a.warmKernel(ctx, a.contexts.defaultFor(language)); err != nil {
			return err
		}
	}
	return nil
}

// rehearseCodec has package json learn the types of a first caller's messages.
func rehearseCodec() {
	env := map[string]string{"name": "value"}
	for _, message := range []any{
		&wire.Request{Setup: &wire.Setup{Env: env}, Execute: &wire.Cell{Env: env}, Start: &wire.Command{Argv: []string{bash}, Env: env}},
		new(wire.Started), new(wire.CellEnd), new(wire.Exit), new(cellStarted), &map[string]any{"env": env},
	} {
		encoded, _ := json.Marshal(message) // all are plain data
		_ = json.Unmarshal(encoded, message)
	}
}

func (a *agent) warmKernel(ctx context.Context, c *codeContext) error {
	if err := c.takeTurn(ctx); err != nil {
		return err
	}
	defer c.endTurn()
	k, err := a.ensureKernel(ctx, c)
	if err != nil {
		return ctx.Err() // the first cell is told why it does not start
	}
	if k.send("warm", struct{}{}) != nil || !k.await(ctx, "done") {
		c.stopKernel()
		return wire.Errorf(wire.CodeFailed, "the %s kernel died while warming up", c.Language)
	}
	return nil
}
