package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/isolation/container"
	"github.com/caisson-sandbox/caisson/internal/isolation/wasm"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/server"
	"github.com/caisson-sandbox/caisson/internal/template"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	bareRunc   = "runc run"
	bareVM     = "bare restore of a microVM"
	bubblewrap = "bwrap true"
	module     = "wasm: a cached module"

	warmStart, emptyStart, idle = "first result, pool warm", "first result, pool empty", "idle memory"
	// The profile is the default one, so that its pool is kept full.
	tierPolicy = `version: 1
tiers: {microvm: %s}
profiles: {standard: {tier: %s}}
`
)

// TierOptions say what RunTiers measures.
type TierOptions struct {
	Tiers  []string
	Rounds int
	// MicroVM is the policy's tiers.microvm, as YAML on one line.
	MicroVM string
	// Inputs is the tar file that scripts/bench-inputs.sh writes.
	Inputs string
}

// RunTiers measures each tier, with servers of its own.
func RunTiers(ctx context.Context, options server.Options, asked TierOptions) (Report, error) {
	work, err := os.MkdirTemp("", "caisson-bench-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(work)
	r, outcomes := &run{samples: map[string][]float64{}}, map[string]string{}
	for _, tier := range asked.Tiers {
		fmt.Fprintf(options.Progress, "Measuring the tier %s\n", tier)
		if err := r.measureTier(ctx, options, asked, tier, filepath.Join(work, tier), outcomes); err != nil {
			return nil, fmt.Errorf("%s: %w", tier, err)
		}
	}
	return r.tierReport(asked.Tiers), nil
}

func of(tier, measure string) string { return tier + ": " + measure }

func (r *run) measureTier(ctx context.Context, options server.Options, asked TierOptions, tier, work string, outcomes map[string]string) (err error) {
	file := work + ".yaml"
	if err := os.WriteFile(file, fmt.Appendf(nil, tierPolicy, asked.MicroVM, tier), 0o600); err != nil {
		return err
	}
	if options.Policy, err = policy.Load(file); err != nil {
		return err
	}
	baseline, closeBaseline, err := r.baselineOf(ctx, options, tier)
	if err != nil {
		return err
	}
	defer closeBaseline()
	env, dirs := []string{"CAISSON_WAIVE=" + strings.Join(options.Waive, ",")}, options.Dirs
	var sdks [2]*client.Client
	for i, subject := range []**subject{&r.unpooled, &r.pooled} {
		dirs.Data = fmt.Sprint(work, i)
		if *subject, err = startSubject(ctx, dirs, env, "--policy="+file, fmt.Sprint("--pool=", i), "--queue-timeout=10m"); err != nil {
			return err
		}
		defer (*subject).stop()
		if sdks[i], err = (*subject).sdk(); err != nil {
			return err
		}
	}

	first := client.Command{Args: []string{"/bin/true"}}
	if tier == policy.Wasm {
		first.Args = []string{"js", "-e", "0"}
	}
	for round := range asked.Rounds + 1 {
		if err := errors.Join(r.settle(ctx), baseline()); err != nil {
			return err
		}
		for i, name := range []string{emptyStart, warmStart} {
			if err := r.startOnce(ctx, sdks[i], of(tier, name), first); err != nil {
				return err
			}
		}
		if round == 0 { // it has filled the caches
			delete(r.samples, of(tier, emptyStart))
			delete(r.samples, of(tier, warmStart))
		}
	}

	sandbox, err := sdks[1].Create(ctx, client.CreateOptions{Timeout: time.Hour})
	if err != nil {
		return err
	}
	if _, err = sandbox.Run(ctx, first); err == nil {
		err = r.settle(ctx)
	}
	time.Sleep(time.Second)
	if usage, unmeasured := r.pooled.Usage(ctx, sandbox.ID()); unmeasured == nil {
		r.add(of(tier, idle), float64(usage.Memory)/(1<<20))
	}
	if err != nil || tier == policy.Wasm {
		return errors.Join(err, r.measureModule(ctx, sandbox, asked.Rounds))
	}
	return r.measureJobs(ctx, sandbox, tier, asked.Inputs, outcomes)
}

func (r *run) startOnce(ctx context.Context, sdk *client.Client, name string, first client.Command) error {
	var sandbox *client.Sandbox
	err := r.timed(ctx, name, func() (err error) {
		if sandbox, err = sdk.Create(ctx, client.CreateOptions{}); err == nil {
			_, err = sandbox.Run(ctx, first)
		}
		return err
	})
	if err != nil {
		return err
	}
	return sandbox.Kill(ctx)
}

// baselineOf returns what takes one sample of a tier's bare runtime.
func (r *run) baselineOf(ctx context.Context, options server.Options, tier string) (sample func() error, done func(), _ error) {
	switch tier {
	case policy.Container:
		base, err := (&template.Cache{Dir: options.Dirs.Cache, Progress: options.Progress}).Ensure(ctx, template.Base)
		return func() error {
			times, err := container.TimeBareRuns(options.Dirs.Bin, base.Image.Path, 2)
			if err == nil {
				r.record(bareRunc, times[1]) // the first fills the new mount's caches
			}
			return err
		}, func() {}, err
	case policy.MicroVM:
		bare, err := newBareRestorer(ctx, options, tier, template.Base)
		if err != nil {
			return nil, nil, err
		}
		return func() error {
			m, took, err := bare.start(bare.snapshot, func(session *wire.Session) error {
				return session.Do(ctx, wire.Call{
					Request: wire.Request{Start: &wire.Command{Argv: []string{"/bin/true"}}}, OnMessage: func(wire.Message) error { return nil },
				})
			})
			if err == nil {
				r.record(bareVM, took)
				m.close()
			}
			return err
		}, bare.close, nil
	}
	return func() error { return nil }, func() {}, nil
}

func (r *run) measureModule(ctx context.Context, sandbox *client.Sandbox, rounds int) error {
	program := client.Command{Args: []string{"./empty.wasm"}}
	if err := sandbox.Files().WriteFile(ctx, "empty.wasm", []byte(wasm.Empty)); err != nil {
		return err
	}
	if _, err := sandbox.Run(ctx, program); err != nil {
		return err
	}
	bwrap, missing := exec.LookPath("bwrap")
	for range rounds * repeats {
		began := time.Now()
		if _, err := sandbox.Run(ctx, program); err != nil {
			return err
		}
		if r.record(module, time.Since(began)); missing == nil {
			took, err := timeProgram(ctx, nil, bwrap, "--unshare-all", "--ro-bind", "/", "/", "true")
			if err != nil {
				return err
			}
			r.record(bubblewrap, took)
		}
	}
	return nil
}

func (r *run) tierReport(tiers []string) (report Report) {
	add := func(m Measure) {
		if len(r.samples[m.Name]) > 0 {
			report.add(m, r.samples[m.Name])
		}
	}
	for _, name := range []string{bareRunc, bareVM, bubblewrap} {
		add(Measure{Name: name, Unit: "ms"})
	}
	for _, tier := range tiers {
		warm, empty := Measure{Name: of(tier, warmStart), Unit: "ms"}, Measure{Name: of(tier, emptyStart), Unit: "ms"}
		switch tier {
		case policy.Container:
			warm, empty = warm.atMostTimes(1, of(policy.GVisor, warmStart)), empty.atMostTimes(1.5, bareRunc)
		case policy.MicroVM:
			empty = empty.atMostTimes(1.5, bareVM)
		}
		add(warm)
		add(empty)
		add(Measure{Name: of(tier, idle), Unit: "MiB"})
		for _, job := range jobs {
			add(Measure{Name: of(tier, job.name), Unit: "ms"})
		}
	}
	add(Measure{Name: module, Unit: "ms"}.atMostTimes(0.5, bubblewrap))
	return report
}
