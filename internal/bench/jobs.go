package bench

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/caisson-sandbox/caisson/client"
)

// jobs are real work. What each prints must be the same on every Linux tier.
var jobs = []struct{ name, script string }{
	{sandboxJob, "python3 -c '" + cpuJob + "'"},
	{"simplejson's tests", `cd simplejson && python3 -m unittest discover -s simplejson/tests -t . 2>&1 | tail -n 3 | sed 's/ in [0-9.]*s//'`},
	{"npm ci", `cd npm && npm ci --offline --cache cache --ignore-scripts --no-audit --no-fund >&2 && find node_modules -type f -name '*.js' | sort | xargs cat | sha256sum`},
	{"C build of LZ4", `cd lz4 && cc -O1 -c *.c && cat *.o | sha256sum`},
}

func (r *run) measureJobs(ctx context.Context, sandbox *client.Sandbox, tier, inputs string, outcomes map[string]string) error {
	archive, err := os.Open(inputs)
	if err != nil {
		return err
	}
	defer archive.Close()
	if _, err := sandbox.Run(ctx, client.Command{Args: []string{"tar", "-x"}, Stdin: archive}); err != nil {
		return err
	}
	for _, job := range jobs {
		command := client.Shell("set -o pipefail; " + job.script)
		began := time.Now()
		output, err := sandbox.Run(ctx, command)
		if err != nil {
			return fmt.Errorf("%s: %w: %s%s", job.name, err, output.Stdout, output.Stderr)
		}
		r.record(of(tier, job.name), time.Since(began))
		outcome := string(output.Stdout)
		if earlier, ok := outcomes[job.name]; ok && earlier != outcome {
			return fmt.Errorf("%s gave %q, and on an earlier tier %q", job.name, outcome, earlier)
		}
		outcomes[job.name] = outcome
	}
	return nil
}
