package bench

import (
	"context"
	"os/exec"
	"path/filepath"
	"time"
)

const (
	srt     = "srt true"
	oneShot = "caisson run -- true"
)

func oneShotMeasures() []Measure {
	return []Measure{
		{Name: srt, Unit: "ms", needs: "srt is not on PATH (make bench installs it)"},
		Measure{Name: oneShot, Unit: "ms", Note: "with no server"}.atMostTimes(0.5, srt),
	}
}

func (r *run) measureOneShot(ctx context.Context) error {
	whole := func(name string, argv ...string) error {
		return r.sample(ctx, name, func(ctx context.Context) (time.Duration, error) { return timeProgram(ctx, r.env, argv...) })
	}
	rival, missing := exec.LookPath("srt")
	return r.inRounds(r.rounds, func() error {
		err := whole(oneShot, filepath.Join(r.options.Dirs.Bin, "caisson"), "run", "--data="+filepath.Join(r.work, "none"), "--", "true")
		if err != nil || missing != nil {
			return err
		}
		return whole(srt, rival, "true")
	})
}
