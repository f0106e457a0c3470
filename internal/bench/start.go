package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/template"
)

const (
	firstCell   = "import pandas as pd\ndf = pd.DataFrame({'a': [1, 2, 3]})\nint(df['a'].sum())"
	firstAnswer = "6"
	// repeats is how many further cells, and commands, each round times.
	repeats = 5
	// warmPerRound gives the usual number of rounds enough samples for a 99th percentile.
	warmPerRound = 3

	cold        = "cold"
	bareRestore = "bare restore"
	poolWarm    = "create + first pandas cell, pool warm"
	poolHits    = "creates that hit the pool"
	poolEmpty   = "create + first pandas cell, pool empty"
	furtherCell = "a further cell"
	command     = `commands.run("true")`
)

func startMeasures() []Measure {
	return []Measure{
		{Name: cold, Unit: "ms", Note: "runsc run of /bin/true"},
		{Name: bareRestore, Unit: "ms", Note: "runsc restore, to the first pandas cell's answer"},
		Measure{Name: poolWarm, Unit: "ms"}.atMostTimes(0.1, cold),
		Measure{Name: poolWarm + ", p99", Unit: "ms", tailOf: poolWarm}.atMostTimes(0.3, cold),
		{Name: poolHits, Unit: "%", Note: "of those with the pool warm"},
		Measure{Name: poolEmpty, Unit: "ms"}.atMostTimes(1.15, bareRestore),
		Measure{Name: furtherCell, Unit: "ms"}.atMostTimes(0.025, cold),
		Measure{Name: command, Unit: "ms"}.atMostTimes(0.15, cold),
	}
}

func (r *run) measureStart(ctx context.Context) error {
	base, err := (&template.Cache{Dir: r.options.Dirs.Cache, Progress: r.options.Progress}).Ensure(ctx, template.Base)
	if err != nil {
		return err
	}
	runCold, err := coldRunner(r.options.Dirs.Bin, r.work, base.Image.Path)
	if err != nil {
		return err
	}
	err = r.inRounds(r.rounds, func() error {
		return errors.Join(r.sample(ctx, cold, runCold), r.sample(ctx, bareRestore, r.bare.restore), r.startRound(ctx))
	})
	return errors.Join(err, r.recordHits(ctx, poolHits, r.pooled))
}

func (r *run) recordHits(ctx context.Context, name string, on *subject) error {
	status, err := on.Status(ctx)
	if hits := status.Node.PoolHits; err == nil {
		r.add(name, 100*float64(hits)/float64(hits+status.Node.PoolMisses))
	}
	return err
}

func (r *run) startRound(ctx context.Context) error {
	sandbox, err := r.firstResult(ctx, poolEmpty, r.unpooled)
	if err != nil {
		return err
	}
	err = r.unpooled.Kill(ctx, sandbox.SandboxID)
	for i := 0; i < warmPerRound && err == nil; i++ {
		if sandbox, err = r.firstResult(ctx, poolWarm, r.pooled); err != nil {
			return err
		}
		if err = r.settle(ctx); err == nil && i == 0 {
			err = r.furtherCalls(ctx, sandbox)
		}
		err = errors.Join(err, r.pooled.Kill(ctx, sandbox.SandboxID))
	}
	return err
}

func (r *run) firstResult(ctx context.Context, name string, on *subject) (sandbox *apiclient.Sandbox, err error) {
	err = r.timed(ctx, name, func() (err error) {
		sandbox, err = on.createAndAsk(ctx)
		return err
	})
	return sandbox, err
}

func (s *subject) createAndAsk(ctx context.Context) (*apiclient.Sandbox, error) {
	sandbox, err := s.Create(ctx, e2b.CreateRequest{TemplateID: template.CodeInterpreter})
	if err != nil {
		return nil, err
	}
	return sandbox, expect(firstAnswer)(sandbox.Evaluate(ctx, firstCell))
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
