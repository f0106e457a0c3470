package bench

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/pkg/cleanup"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/server"
	"github.com/caisson-sandbox/caisson/internal/shim"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

func newID() string { return strings.ToLower(rand.Text()[:12]) }

// timeProgram times a whole process.
func timeProgram(ctx context.Context, env []string, argv ...string) (time.Duration, error) {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), env...)
	began := time.Now()
	output, err := cmd.CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("%s: %w: %s", filepath.Base(argv[0]), err, output)
	}
	return time.Since(began), nil
}

// coldRunner times runsc run of /bin/true in its quickest form: an EROFS root,
// and no gofer, network or cgroup.
func coldRunner(binDir, workDir, image string) (func(context.Context) (time.Duration, error), error) {
	bundle := filepath.Join(workDir, "cold")
	spec, err := json.Marshal(specs.Spec{
		Version: specs.Version,
		Root:    &specs.Root{Path: "root"},
		Process: &specs.Process{Args: []string{"/bin/true"}, Cwd: "/"},
		Annotations: map[string]string{
			"dev.gvisor.spec.rootfs.source": image, "dev.gvisor.spec.rootfs.type": "erofs", "dev.gvisor.spec.rootfs.overlay": "memory",
		},
	})
	err = errors.Join(err, os.MkdirAll(filepath.Join(bundle, "root"), 0o755), os.WriteFile(filepath.Join(bundle, "config.json"), spec, 0o644))
	return func(ctx context.Context) (time.Duration, error) {
		return timeProgram(ctx, nil, filepath.Join(binDir, "runsc"), "--root="+filepath.Join(bundle, "state"),
			"--network=none", "--ignore-cgroups", fmt.Sprint("--rootless=", os.Geteuid() != 0), "run", "--bundle="+bundle, newID())
	}, err
}

// bareRestorer runs runsc restore on the interpreter's snapshot, with the spec
// and flags that the snapshot demands and nothing else of Caisson: no cgroup,
// set-up, record, audit or HTTP.
type bareRestorer struct {
	driver   isolation.Driver
	shim     *shim.Client
	dir      *os.File
	shape    isolation.Shape
	snapshot string
}

func newBareRestorer(ctx context.Context, options server.Options, tier, templateName string) (_ *bareRestorer, err error) {
	b := new(bareRestorer)
	profile, err := policy.Default().Resolve(policy.Request{Tier: tier})
	if err != nil {
		return nil, err
	}
	config := node.Config{
		ID: newID(), BinDir: options.Dirs.Bin, CacheDir: options.Dirs.Cache,
		Cgroups: options.Cgroups, Waive: options.Waive, Progress: options.Progress, Log: options.Log, Tiers: options.Policy.Tiers,
	}
	maker, err := node.Open(config, node.Hooks{})
	if err != nil {
		return nil, err
	}
	b.shape, b.snapshot, err = maker.Source(ctx, templateName, profile)
	maker.Close()
	if err != nil {
		return nil, err
	}

	base, err := footprint.OpenBase()
	if err != nil {
		return nil, err
	}
	if b.dir, err = base.Claim(newID()); err != nil {
		return nil, err
	}
	helper, err := shim.Start(options.Dirs.Bin, b.dir, egress.Interface)
	if err != nil {
		b.dir.Close()
		return nil, err
	}
	b.shim, b.driver = helper, node.NewDrivers(isolation.Host{
		BinDir: config.BinDir, CacheDir: config.CacheDir, ScratchDir: config.ScratchDir(), EmptyDir: base.Empty(),
		NodeID: filepath.Base(b.dir.Name()), Shim: helper, Settings: config.Tiers, Cgroups: options.Cgroups,
	})[tier]
	if err := b.driver.Prepare(ctx); err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

func (b *bareRestorer) close() {
	b.shim.Close()
	b.dir.Close()
}

// bareMachine is one that has answered a cell.
type bareMachine struct {
	place *footprint.Footprint
	close func()
}

// start is timed to the interpreter's answer, since runsc returns before the pages are loaded.
func (b *bareRestorer) start(from string, first func(*wire.Session) error) (m bareMachine, took time.Duration, err error) {
	if m.place, err = footprint.Create(b.dir.Name(), newID(), new(cgroup.Parent)); err != nil {
		return m, 0, err
	}
	undo := cleanup.Make(func() { _ = m.place.Destroy() })
	defer undo.Clean()

	began := time.Now()
	machine, err := b.driver.Start(m.place, b.shape, isolation.Origin{Dir: from, Memory: true})
	if err != nil {
		return m, 0, err
	}
	undo.Add(machine.Close)
	session, err := wire.Dial(machine.Control, time.Now().Add(time.Minute))
	if err != nil {
		return m, 0, err
	}
	undo.Add(session.Close)
	if err := first(session); err != nil {
		return m, 0, err
	}
	took = time.Since(began)
	m.close = undo.Release()
	return m, took, nil
}

func answering(ctx context.Context, cell, answer string) func(*wire.Session) error {
	return func(session *wire.Session) error {
		var result struct{ Text string }
		err := session.Do(ctx, wire.Call{
			Request: wire.Request{Execute: &wire.Cell{Code: cell}},
			OnMessage: func(message wire.Message) error {
				if message.Kind == wire.KindResult {
					return message.Decode(&result)
				}
				return nil
			},
		})
		return expect(answer)(result.Text, err)
	}
}

func (b *bareRestorer) restore(ctx context.Context) (time.Duration, error) {
	m, took, err := b.start(b.snapshot, answering(ctx, firstCell, firstAnswer))
	if err == nil {
		m.close()
	}
	return took, err
}
