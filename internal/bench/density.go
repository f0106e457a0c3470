package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/template"
)

const (
	crowd = 1000
	// mostAwake keeps the crowd from filling the host's memory on its way to sleep.
	mostAwake = 24
	// The usual wait is two minutes, which would only make the run longer.
	crowdPolicy = "version: 1\nprofiles: {standard: {hibernate_after: 1s}}\n"

	crowdMemory  = "1,000 idle interpreters, memory"
	crowdDisk    = "1,000 idle interpreters, disk"
	crowdRestore = "bare restore, beside them"
	crowdWake    = "one of them answers, p99"
)

func densityMeasures() []Measure {
	return []Measure{
		Measure{Name: crowdMemory, Unit: "MiB", Note: "with the server and its pools"}.atMost(2 << 10),
		Measure{Name: crowdDisk, Unit: "MiB", Note: "with the template's image"}.atMost(10 << 10),
		{Name: crowdRestore, Unit: "ms"},
		Measure{Name: crowdWake, Unit: "ms", tailOf: crowdWake}.atMostTimes(2, crowdRestore),
	}
}

func (r *run) measureDensity(ctx context.Context) error {
	policyFile := filepath.Join(r.work, "crowd.yaml")
	if err := os.WriteFile(policyFile, []byte(crowdPolicy), 0o600); err != nil {
		return err
	}
	before := mebibytesIn("/proc/meminfo", "MemAvailable")
	on, err := startSubject(ctx, r.dirsFor("crowd"), r.env, "--policy="+policyFile)
	if err != nil {
		return err
	}
	defer on.stop()
	sandboxes := make([]*apiclient.Sandbox, crowd)
	for i := range sandboxes {
		if sandboxes[i], err = on.joinCrowd(ctx, i); err != nil {
			return err
		}
	}
	if err := on.awaitAwake(ctx, 0); err != nil {
		return err
	}
	r.add(crowdMemory, before-mebibytesIn("/proc/meminfo", "MemAvailable"))
	r.add(crowdDisk, float64(diskUsed(on.dirs.Data))/(1<<20))

	// The memory above leaves out the page cache, so no answer may rely on that having its sandbox.
	dropFromCache(on.dirs.Snapshots())
	order := rand.Perm(crowd)
	return r.inRounds(min(r.rounds, crowd-1), func() error {
		i := order[0]
		order = order[1:]
		return errors.Join(
			r.sample(ctx, crowdRestore, r.bare.restore),
			r.timed(ctx, crowdWake, func() error { return expect(fmt.Sprint(3 * i))(sandboxes[i].Evaluate(ctx, "int(df['a'].sum())")) }),
			on.Kill(ctx, sandboxes[i].SandboxID), // or it would hibernate during the next sample
		)
	})
}

// joinCrowd comes no sooner than the pool refills, since a pool that had grown would take minutes to shrink.
func (s *subject) joinCrowd(ctx context.Context, number int) (*apiclient.Sandbox, error) {
	if err := s.awaitAwake(ctx, mostAwake); err != nil {
		return nil, err
	}
	sandbox, err := s.Create(ctx, e2b.CreateRequest{TemplateID: template.CodeInterpreter, Timeout: new(float64(24 * 3600))})
	if err != nil {
		return nil, err
	}
	own := fmt.Sprintf("import pandas as pd\ndf = pd.DataFrame({'a': [%d] * 3})\nlen(df)", number)
	return sandbox, expect("3")(sandbox.Evaluate(ctx, own))
}
