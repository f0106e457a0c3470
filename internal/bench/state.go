package bench

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
	"github.com/caisson-sandbox/caisson/internal/template"
)

const (
	barePause  = "bare pause"
	bareResume = "bare resume"
	bareFork   = "bare fork"
	pause      = "pause"
	resume     = "resume + a cell"
	fork       = "fork + a cell"
	pausedDisk = "paused interpreter, disk"
	upload     = "1 GiB upload"
	download   = "1 GiB download"
	fileMemory = "server memory, growth over both"

	laterCell, laterAnswer = "len(df)", "3"
	largeFile              = 1 << 30
	// stateShare is how many of the other rounds make one of these, and transferShare one transfer.
	stateShare, transferShare = 2, 10
)

func stateMeasures() []Measure {
	return []Measure{
		{Name: barePause, Unit: "ms", Note: "runsc checkpoint, and a sync of its files"},
		{Name: bareResume, Unit: "ms", Note: "runsc restore of that, to a cell's answer"},
		{Name: bareFork, Unit: "ms", Note: "runsc checkpoint --leave-running with no sync, then restore, to a cell's answer"},
		Measure{Name: pause, Unit: "ms"}.atMostTimes(2, barePause),
		Measure{Name: resume, Unit: "ms"}.atMostTimes(2, bareResume),
		Measure{Name: fork, Unit: "ms"}.atMostTimes(1.3, bareFork),
		Measure{Name: pausedDisk, Unit: "MiB", Note: "beside what all of its template share"}.atMost(10),
		Measure{Name: upload, Unit: "MB/s"}.atLeastRate(150),
		Measure{Name: download, Unit: "MB/s"}.atLeastRate(150),
		{Name: fileMemory, Unit: "MiB", Note: "in its peak resident size"},
	}
}

func evaluate(ctx context.Context, sandbox *client.Sandbox, code, answer string) error {
	execution, err := sandbox.RunCell(ctx, client.Cell{Code: code})
	return expect(answer)(execution.Text, err)
}

// measureState has the bare runtime write to the file system that holds the servers' data.
func (r *run) measureState(ctx context.Context) error {
	sdk, err := r.pooled.sdk()
	if err != nil {
		return err
	}
	// This one stays paused, and so holds what all of the template share.
	first, err := sdk.Create(ctx, client.CreateOptions{Template: template.CodeInterpreter})
	if err != nil {
		return err
	}
	defer func() { _ = first.Kill(ctx) }() // its folder is about to go
	if err := first.Pause(ctx, client.PauseOptions{}); err != nil {
		return err
	}
	for range r.share(stateShare) {
		if err := errors.Join(r.bareRound(ctx, r.bare, filepath.Join(r.work, "bare")), r.stateRound(ctx, sdk)); err != nil {
			return err
		}
	}
	for range r.share(transferShare) {
		if err := r.transferRound(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) bareRound(ctx context.Context, b *bareRestorer, dir string) error {
	defer os.RemoveAll(dir)
	forked, paused := filepath.Join(dir, "forked"), filepath.Join(dir, "paused")
	if err := os.MkdirAll(forked, 0o700); err != nil {
		return err
	}
	original, _, err := b.start(b.snapshot, answering(ctx, firstCell, firstAnswer))
	if err != nil {
		return err
	}
	defer original.close()
	var copied bareMachine
	restore := func(from string) (err error) {
		copied, _, err = b.start(from, answering(ctx, laterCell, laterAnswer))
		return err
	}
	err = r.timed(ctx, bareFork, func() error {
		if err := b.driver.Snapshot(original.place, b.shape, forked, isolation.Save{}); err != nil {
			return err
		}
		return restore(forked)
	})
	if err != nil {
		return err
	}
	copied.close()
	_ = os.RemoveAll(forked) // or the next sync might write it too
	err = r.timed(ctx, barePause, func() error {
		return snapshot.Save(paused, func(dir string) error {
			return b.driver.Snapshot(original.place, b.shape, dir, isolation.Save{End: true})
		})
	})
	if err != nil {
		return err
	}
	if err = r.timed(ctx, bareResume, func() error { return restore(paused) }); err == nil {
		copied.close()
	}
	return err
}

func (r *run) stateRound(ctx context.Context, sdk *client.Client) (err error) {
	sandbox, err := sdk.Create(ctx, client.CreateOptions{Template: template.CodeInterpreter})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sandbox.Kill(ctx)) }()
	if err := evaluate(ctx, sandbox, firstCell, firstAnswer); err != nil {
		return err
	}
	var forks []*client.Sandbox
	err = r.timed(ctx, fork, func() (err error) {
		if forks, err = sandbox.Fork(ctx, client.ForkOptions{Count: 1}); err != nil {
			return err
		}
		return evaluate(ctx, forks[0], laterCell, laterAnswer)
	})
	if err != nil {
		return err
	}
	if err := forks[0].Kill(ctx); err != nil {
		return err
	}
	before := diskUsed(r.pooled.dirs.Snapshots())
	if err := r.timed(ctx, pause, func() error { return sandbox.Pause(ctx, client.PauseOptions{}) }); err != nil {
		return err
	}
	r.add(pausedDisk, float64(diskUsed(r.pooled.dirs.Snapshots())-before)/(1<<20))
	return r.timed(ctx, resume, func() error {
		if err := sandbox.Resume(ctx, client.ResumeOptions{}); err != nil {
			return err
		}
		return evaluate(ctx, sandbox, laterCell, laterAnswer)
	})
}
