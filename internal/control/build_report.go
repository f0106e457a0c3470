package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	// reportLines is how soon a line reaches the fronts, and reportQuiet how long a cancellation can go unseen.
	reportLines, reportQuiet = 200 * time.Millisecond, time.Second
	// reportSize keeps a report of the longest lines within what a call may have.
	reportSize = 500
)

// buildReporter is the log of a build on a worker. Its reports also keep up the worker's grants, and learn of a cancellation.
type buildReporter struct {
	fronts TemplateFronts
	build  string
	// sending is held for the whole of a send.
	sending sync.Mutex

	mu sync.Mutex // guards the fields below
	// first is the number of the first line that is pending.
	first   int
	pending []json.RawMessage
}

// Write takes one line.
func (r *buildReporter) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending = append(r.pending, bytes.Clone(line))
	return len(line), nil
}

func (*buildReporter) Close() error { return nil }

func (r *buildReporter) next() BuildReport {
	r.mu.Lock()
	defer r.mu.Unlock()
	return BuildReport{r.build, r.first, r.pending[:min(len(r.pending), reportSize)]}
}

// send reports until no line is pending. It returns errBuildCancelled if the build is no longer wanted.
func (r *buildReporter) send(ctx context.Context) error {
	r.sending.Lock()
	defer r.sending.Unlock()
	for {
		report := r.next()
		wanted, err := r.fronts.ReportBuild(ctx, report)
		if err != nil && !fault.Is(err, fault.TooLarge) { // a build does not fail for want of its log
			return err
		}
		r.mu.Lock()
		r.first, r.pending = r.first+len(report.Lines), r.pending[len(report.Lines):]
		r.mu.Unlock()
		switch {
		case len(report.Lines) == reportSize:
		case err == nil && !wanted:
			return errBuildCancelled
		default:
			return nil
		}
	}
}

// follow reports until ctx ends. After a failure the lines wait for the next round.
func (r *buildReporter) follow(ctx context.Context, stop context.CancelCauseFunc) {
	ticks := time.NewTicker(reportLines)
	defer ticks.Stop()
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		}
		if len(r.next().Lines) == 0 && time.Since(last) < reportQuiet {
			continue
		}
		if last = time.Now(); errors.Is(r.send(ctx), errBuildCancelled) {
			stop(errBuildCancelled)
		}
	}
}
