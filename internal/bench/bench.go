// Package bench measures Caisson beside its baselines. The machine's speed
// drifts, so each round takes one sample of everything, and targets are ratios.
package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/server"
	"github.com/caisson-sandbox/caisson/internal/template"
)

const (
	firstCell   = "import pandas as pd\ndf = pd.DataFrame({'a': [1, 2, 3]})\nint(df['a'].sum())"
	firstAnswer = "6"
	// repeats is how many further cells, and commands, each round times.
	repeats = 5
	// quiet lets the kernel finish what the last step left, so that no sample pays for another.
	quiet = 50 * time.Millisecond

	idleSandboxes = 8
	idleWindow    = 5 * time.Second
)

// The measures, by the names that a report gives them.
const (
	cold        = "cold"
	bareRestore = "bare restore"
	srt         = "srt true"
	poolWarm    = "create + first pandas cell, pool warm"
	poolEmpty   = "create + first pandas cell, pool empty"
	furtherCell = "a further cell"
	command     = `commands.run("true")`
	oneShot     = "caisson run -- true"
	idleMemory  = "idle base sandbox, memory"
	idleCPU     = "idle base sandbox, CPU"
)

type run struct {
	pooled, unpooled *subject
	// steps are the baselines, and all else that is timed as a whole.
	steps   []step
	samples map[string][]float64
}

type step struct {
	name string
	time func(context.Context) (time.Duration, error)
}

// Run measures everything.
func Run(ctx context.Context, options server.Options, rounds int) (Report, error) {
	work, err := os.MkdirTemp("", "caisson-bench-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(work)
	base, err := (&template.Cache{Dir: options.Dirs.Cache, Progress: options.Progress}).Ensure(ctx, template.Base)
	if err != nil {
		return nil, err
	}
	runCold, err := coldRunner(options.Dirs.Bin, work, base.Image.Path)
	if err != nil {
		return nil, err
	}
	restorer, err := newBareRestorer(ctx, options, policy.GVisor, template.CodeInterpreter)
	if err != nil {
		return nil, err
	}
	defer restorer.close()

	env := []string{"CAISSON_URL=", "CAISSON_API_KEY=", "CAISSON_WAIVE=" + strings.Join(options.Waive, ",")}
	r := &run{samples: map[string][]float64{}, steps: []step{
		{cold, runCold},
		{bareRestore, restorer.restore},
		{oneShot, func(ctx context.Context) (time.Duration, error) {
			return timeProgram(ctx, env, filepath.Join(options.Dirs.Bin, "caisson"), "run", "--data="+filepath.Join(work, "none"), "--", "true")
		}},
	}}
	if program, err := exec.LookPath("srt"); err == nil {
		r.steps = append(r.steps, step{srt, func(ctx context.Context) (time.Duration, error) { return timeProgram(ctx, nil, program, "true") }})
	}
	dirs := options.Dirs
	dirs.Data = filepath.Join(work, "pooled")
	if r.pooled, err = startSubject(ctx, dirs, env); err != nil {
		return nil, err
	}
	defer r.pooled.stop()
	dirs.Data = filepath.Join(work, "unpooled")
	if r.unpooled, err = startSubject(ctx, dirs, env, "--pool=0"); err != nil {
		return nil, err
	}
	defer r.unpooled.stop()

	fmt.Fprintf(options.Progress, "Measuring %d rounds, after one to fill the caches\n", rounds)
	for round := range rounds + 1 {
		if err := r.round(ctx); err != nil {
			return nil, err
		}
		if round == 0 {
			clear(r.samples)
		}
	}
	if err := errors.Join(r.settle(ctx), r.measureGuard(rounds)); err != nil {
		return nil, err
	}
	status, err := r.pooled.Status(ctx)
	dirs.Data = filepath.Join(work, "egress")
	if err = errors.Join(err, r.measureState(ctx, restorer, work, rounds), r.measureIdle(ctx), r.measureEgress(ctx, dirs, env, rounds)); err != nil {
		return nil, err
	}
	dirs.Data = filepath.Join(work, "oversight")
	if err := r.measureOversight(ctx, dirs, env, rounds); err != nil {
		return nil, err
	}
	if err := r.measureGateway(ctx, work, env, rounds); err != nil {
		return nil, err
	}
	return r.report(fmt.Sprintf("%d of %d creates hit the pool", status.Node.PoolHits, status.Node.PoolHits+status.Node.PoolMisses)), nil
}

func (r *run) record(name string, took time.Duration) {
	r.samples[name] = append(r.samples[name], float64(took)/float64(time.Millisecond))
}

func expect(want string) func(got string, err error) error {
	return func(got string, err error) error {
		if err == nil && got != want {
			return fmt.Errorf("a cell gave %q, not %q", got, want)
		}
		return err
	}
}

func (r *run) settle(ctx context.Context) error {
	defer time.Sleep(quiet)
	return r.pooled.awaitWarm(ctx)
}

func (r *run) round(ctx context.Context) error {
	for _, s := range r.steps {
		if err := r.settle(ctx); err != nil {
			return err
		}
		took, err := s.time(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		r.record(s.name, took)
	}
	sandbox, err := r.firstResult(ctx, poolEmpty, r.unpooled)
	if err != nil {
		return err
	}
	if err := r.unpooled.Kill(ctx, sandbox.SandboxID); err != nil {
		return err
	}
	if sandbox, err = r.firstResult(ctx, poolWarm, r.pooled); err != nil {
		return err
	}
	return errors.Join(r.settle(ctx), r.furtherCalls(ctx, sandbox), r.pooled.Kill(ctx, sandbox.SandboxID))
}

func (r *run) firstResult(ctx context.Context, name string, on *subject) (*apiclient.Sandbox, error) {
	if err := r.settle(ctx); err != nil {
		return nil, err
	}
	began := time.Now()
	sandbox, err := on.Create(ctx, e2b.CreateRequest{TemplateID: template.CodeInterpreter})
	if err == nil {
		err = expect(firstAnswer)(sandbox.Evaluate(ctx, firstCell))
	}
	r.record(name, time.Since(began))
	return sandbox, err
}

func (r *run) furtherCalls(ctx context.Context, sandbox *apiclient.Sandbox) error {
	for i := range repeats {
		began := time.Now()
		if err := expect(fmt.Sprint(3 + i))(sandbox.Evaluate(ctx, fmt.Sprint("len(df) + ", i))); err != nil {
			return err
		}
		r.record(furtherCell, time.Since(began))
	}
	for range repeats {
		began := time.Now()
		// As the SDKs send it.
		end, err := sandbox.Run(ctx, apiclient.Command{Argv: []string{"/bin/bash", "-l", "-c", "true"}, Timeout: time.Minute},
			func(e2b.ProcessEvent) error { return nil })
		if err != nil {
			return err
		}
		if end.ExitCode != 0 {
			return errors.New("true ended with " + end.Status)
		}
		r.record(command, time.Since(began))
	}
	return nil
}

func (r *run) measureIdle(ctx context.Context) error {
	before := map[string]time.Duration{}
	for range idleSandboxes {
		sandbox, err := r.pooled.Create(ctx, e2b.CreateRequest{TemplateID: template.Base})
		if err = errors.Join(err, r.settle(ctx)); err != nil {
			return err
		}
		before[sandbox.SandboxID] = 0
	}
	time.Sleep(time.Second)
	for id := range before {
		usage, err := r.pooled.Usage(ctx, id)
		if apiclient.IsStatus(err, http.StatusNotImplemented) {
			return nil // there are no cgroups to measure with
		}
		if before[id] = usage.CPUTime; err != nil {
			return err
		}
	}
	time.Sleep(idleWindow)
	for id, used := range before {
		usage, err := r.pooled.Usage(ctx, id)
		if err != nil {
			return err
		}
		r.samples[idleMemory] = append(r.samples[idleMemory], float64(usage.Memory)/(1<<20))
		r.samples[idleCPU] = append(r.samples[idleCPU], 100*float64(usage.CPUTime-used)/float64(idleWindow))
	}
	return nil
}

func (r *run) report(poolNote string) (report Report) {
	for _, m := range append([]Measure{
		{Name: cold, Unit: "ms", Note: "runsc run of /bin/true"},
		{Name: bareRestore, Unit: "ms", Note: "runsc restore, to the first pandas cell's answer"},
		{Name: srt, Unit: "ms"},
		Measure{Name: poolWarm, Unit: "ms", Note: poolNote}.atMostTimes(0.25, cold),
		Measure{Name: poolEmpty, Unit: "ms"}.atMostTimes(1.5, bareRestore),
		Measure{Name: furtherCell, Unit: "ms"}.atMostTimes(0.05, cold),
		Measure{Name: command, Unit: "ms"}.atMostTimes(0.25, cold),
		Measure{Name: oneShot, Unit: "ms"}.atMostTimes(0.5, srt),
		Measure{Name: idleMemory, Unit: "MiB"}.atMost(25),
		{Name: idleCPU, Unit: "%", Note: "of one core; the target is none"},
		{Name: hashedLogs, Unit: "MB/s", Note: "one multiplication for each byte"},
		guardedAtLeast(guardedLogs),
		guardedAtLeast(maskedLogs),
		{Name: directPlain, Unit: "MB/s", Note: "Python on the host, HTTP to loopback"},
		{Name: directDownload, Unit: "MB/s", Note: "curl on the host, HTTPS to loopback"},
		{Name: directRequest, Unit: "ms"},
		Measure{Name: plainDownload, Unit: "MB/s"}.atLeast(200, 0.25, directPlain),
		Measure{Name: passedDownload, Unit: "MB/s"}.atLeast(200, 0.25, directDownload),
		Measure{Name: brokeredDownload, Unit: "MB/s"}.atLeast(200, 0.25, directDownload),
		Measure{Name: brokeredRequest, Unit: "ms"}.addsAtMost(2, directRequest),
		{Name: directToolCall, Unit: "ms", Note: "an MCP server on the host, over stdio"},
		Measure{Name: embeddedToolCall, Unit: "ms"}.addsAtMost(3, directToolCall),
		Measure{Name: servedToolCall, Unit: "ms"}.addsAtMost(3, directToolCall),
	}, append(stateMeasures(), oversightMeasures()...)...) {
		if len(r.samples[m.Name]) == 0 {
			m.Note = "not measured: this host has no cgroups for it"
			if m.Name == srt {
				m.Note = "not measured: srt is not on PATH (make bench installs it)"
			}
		}
		report.add(m, r.samples[m.Name])
	}
	return report
}
