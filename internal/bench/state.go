package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/linux"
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

func (s *subject) sdk() (*client.Client, error) {
	return client.New(client.Options{URL: s.URL, APIKey: s.Key})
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
	r.samples[pausedDisk] = append(r.samples[pausedDisk], float64(diskUsed(r.pooled.dirs.Snapshots())-before)/(1<<20))
	return r.timed(ctx, resume, func() error {
		if err := sandbox.Resume(ctx, client.ResumeOptions{}); err != nil {
			return err
		}
		return evaluate(ctx, sandbox, laterCell, laterAnswer)
	})
}

func diskUsed(dir string) (used int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				used += info.Sys().(*syscall.Stat_t).Blocks * 512
			}
		}
		return nil
	})
	return used
}

// repeating is an endless stream of bytes that do not compress.
type repeating struct {
	piece []byte
	at    int
}

func (r *repeating) Read(p []byte) (int, error) {
	n := copy(p, r.piece[r.at:])
	r.at = (r.at + n) % len(r.piece)
	return n, nil
}

// transferRound uses the server that has saved no sandbox, whose peak memory is still low.
func (r *run) transferRound(ctx context.Context) (err error) {
	sdk, err := r.unpooled.sdk()
	if err != nil {
		return err
	}
	sandbox, err := sdk.Create(ctx, client.CreateOptions{Template: template.Base})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sandbox.Kill(ctx)) }()
	content := &repeating{piece: make([]byte, 1<<20)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(content.piece) // it never fails
	rate := func(name string, began time.Time) {
		r.samples[name] = append(r.samples[name], largeFile/1e6/time.Since(began).Seconds())
	}

	peak, began := r.unpooled.peakMemory(), time.Now()
	if err := sandbox.Files().Write(ctx, "large", io.LimitReader(content, largeFile), client.WriteOptions{}); err != nil {
		return err
	}
	rate(upload, began)
	began = time.Now()
	file, err := sandbox.Files().Open(ctx, "large")
	if err != nil {
		return err
	}
	defer file.Close()
	if size, err := io.Copy(io.Discard, file); err != nil || size != largeFile {
		return errors.Join(fmt.Errorf("a download ended after %d bytes", size), err)
	}
	rate(download, began)
	// Only the first round can show it, since a peak stays.
	if len(r.samples[fileMemory]) == 0 {
		r.samples[fileMemory] = []float64{r.unpooled.peakMemory() - peak}
	}
	return nil
}

// peakMemory is in MiB.
func (s *subject) peakMemory() float64 {
	return mebibytesIn(fmt.Sprintf("/proc/%d/status", s.cmd.Process.Pid), "VmHWM")
}

// mebibytesIn reads a line of a file in /proc that counts in kB.
func mebibytesIn(file, name string) float64 {
	size, _ := linux.ProcSize(file, name)
	return float64(size) / (1 << 20)
}
