// Package bench measures Caisson beside its baselines. The machine's speed
// drifts, so a measure and its baseline are sampled in turn, and targets are ratios.
package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/server"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// quiet lets the kernel finish what the last step left, so that no sample pays for another.
const quiet = 50 * time.Millisecond

// part is a group of measures that can be taken alone, with their baselines.
type part struct {
	name     string
	measure  func(*run, context.Context) error
	measures func() []Measure
}

var parts = []part{
	{"start", (*run).measureStart, startMeasures},
	{"load", (*run).measureLoad, loadMeasures},
	{"cpu", (*run).measureCPU, cpuMeasures},
	{"one-shot", (*run).measureOneShot, oneShotMeasures},
	{"idle", (*run).measureIdle, idleMeasures},
	{"density", (*run).measureDensity, densityMeasures},
	{"state", (*run).measureState, stateMeasures},
	{"egress", (*run).measureEgress, egressMeasures},
	{"guard", (*run).measureGuard, guardMeasures},
	{"oversight", (*run).measureOversight, oversightMeasures},
	{"gateway", (*run).measureGateway, gatewayMeasures},
}

// Parts names those that Run can measure alone.
func Parts() (names []string) {
	for _, p := range parts {
		names = append(names, p.name)
	}
	return names
}

type run struct {
	options server.Options
	rounds  int
	// work is a folder that goes with the run, and env what its programs are started with.
	work string
	env  []string

	// pooled has the default settings, and unpooled no pool.
	pooled, unpooled *subject
	bare             *bareRestorer
	samples          map[string][]float64
}

// Run measures the named parts, or with none named, all.
func Run(ctx context.Context, options server.Options, rounds int, only []string) (report Report, err error) {
	for _, name := range only {
		if !slices.Contains(Parts(), name) {
			return nil, fmt.Errorf("the benchmark has no part %q: name any of %s", name, strings.Join(Parts(), ", "))
		}
	}
	r := &run{
		options: options, rounds: rounds, samples: map[string][]float64{},
		env: []string{"CAISSON_URL=", "CAISSON_API_KEY=", "CAISSON_WAIVE=" + strings.Join(options.Waive, ",")},
	}
	if r.work, err = os.MkdirTemp("", "caisson-bench-"); err != nil {
		return nil, err
	}
	defer os.RemoveAll(r.work)
	if r.bare, err = newBareRestorer(ctx, options, policy.GVisor, template.CodeInterpreter); err != nil {
		return nil, err
	}
	defer r.bare.close()
	if r.pooled, err = startSubject(ctx, r.dirsFor("pooled"), r.env); err != nil {
		return nil, err
	}
	defer r.pooled.stop()
	if r.unpooled, err = startSubject(ctx, r.dirsFor("unpooled"), r.env, "--pool=0"); err != nil {
		return nil, err
	}
	defer r.unpooled.stop()

	for _, p := range parts {
		if len(only) > 0 && !slices.Contains(only, p.name) {
			continue
		}
		fmt.Fprintf(options.Progress, "Measuring the part %s\n", p.name)
		if err = r.settle(ctx); err == nil {
			err = p.measure(r, ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.name, err)
		}
		for _, m := range p.measures() {
			samples := r.samples[m.source()]
			if len(samples) == 0 {
				m.Note = "not measured: " + m.needs
			}
			report.add(m, samples)
		}
	}
	return report, nil
}

// dirsFor returns the directories of a server with data of its own.
func (r *run) dirsFor(name string) home.Dirs {
	dirs := r.options.Dirs
	dirs.Data = filepath.Join(r.work, name)
	return dirs
}

// share is how many rounds a measure gets that takes as long as so many of the others.
func (r *run) share(of int) int { return (r.rounds + of - 1) / of }

func (r *run) add(name string, sample float64) { r.samples[name] = append(r.samples[name], sample) }

func (r *run) record(name string, took time.Duration) {
	r.add(name, float64(took)/float64(time.Millisecond))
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

// sample records a step that times itself, from a quiet start.
func (r *run) sample(ctx context.Context, name string, step func(context.Context) (time.Duration, error)) error {
	if err := r.settle(ctx); err != nil {
		return err
	}
	took, err := step(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	r.record(name, took)
	return nil
}

// timed records how long a step takes, from a quiet start.
func (r *run) timed(ctx context.Context, name string, step func() error) error {
	return r.sample(ctx, name, func(context.Context) (time.Duration, error) {
		began := time.Now()
		err := step()
		return time.Since(began), err
	})
}

// inRounds repeats a round, after one that fills the caches and leaves no sample.
func (r *run) inRounds(count int, round func() error) error {
	kept := r.samples
	r.samples = map[string][]float64{}
	err := round()
	for r.samples = kept; err == nil && count > 0; count-- {
		err = round()
	}
	return err
}
