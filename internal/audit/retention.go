package audit

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/caisson-sandbox/caisson/internal/durable"
)

const pruneAction = "audit.prune"

// Retention says how much of the log is kept. A zero field sets no bound.
type Retention struct {
	Age  time.Duration
	Size int64
}

// SegmentSize is small enough for whole segments to be pruned to about the size.
func (k Retention) SegmentSize() int64 {
	if k.Size == 0 {
		return defaultSegmentSize
	}
	return min(defaultSegmentSize, k.Size/8)
}

// Prune removes the oldest segments that are past the retention, but no record from the index keepFrom on.
func (r *Recorder) Prune(ctx context.Context, keep Retention, keepFrom int64) error {
	if keep == (Retention{}) {
		return nil
	}
	return r.withTree(ctx, func(s *sealer) error {
		if err := s.closeIfOld(ctx, keep.Age); err != nil {
			return err
		}
		before, err := s.expired(keep, keepFrom)
		if err != nil || before == 0 {
			return err
		}
		// Signed first, since a gap that no record explains fails verification.
		if err := r.Record(Event{Action: pruneAction, Details: Details{"before": before}}); err != nil {
			return err
		}
		for whole := false; !whole; {
			if whole, err = s.advance(ctx, maxBatch); err != nil {
				return err
			}
		}
		if err := durable.Sync(string(r.dir)); err != nil {
			return err
		}
		return r.dir.removeBefore(before)
	})
}

// closeIfOld lets a quiet log's records expire, at most a quarter of their age or a day late.
func (s *sealer) closeIfOld(ctx context.Context, age time.Duration) error {
	if age == 0 || s.head.Size == s.head.First || exists(s.dir.segment(s.head.First, eventsFile)) {
		return nil
	}
	var began int64
	err := walkIndex(s.index, 0, s.head.Size-s.head.First, false, func(_ int64, at place) bool {
		began = at.unixMilli
		return began == 0
	})
	if err != nil || time.Since(time.UnixMilli(began)) < min(age/4, 24*time.Hour) {
		return err
	}
	if whole, err := s.advance(ctx, maxBatch); err != nil || !whole || s.head.Size == s.head.First {
		return err
	}
	if _, err = s.closeLive(ctx); err == nil {
		_, err = s.advance(ctx, maxBatch)
	}
	return err
}

// expired returns the index before which all may go, or zero.
func (s *sealer) expired(keep Retention, keepFrom int64) (before int64, err error) {
	spans, err := (&view{dir: s.dir, head: s.head}).spans(0)
	if err != nil || len(spans) < 2 {
		return 0, err
	}
	total, sizes := s.head.Offset, make([]int64, len(spans))
	for i, one := range spans {
		for _, kind := range []string{eventsFile, hashesFile, indexFile, summaryFile} {
			if info, err := os.Stat(s.dir.segment(one.first, kind)); err == nil {
				sizes[i] += info.Size()
			}
		}
		total += sizes[i]
	}
	recent := Query{Since: time.Now().Add(-keep.Age)}.filter()
	for i, one := range spans[:len(spans)-1] {
		tooOld := keep.Age != 0 && !s.dir.mayHold(one.first, recent)
		if one.end > keepFrom || !tooOld && (keep.Size == 0 || total <= keep.Size) {
			break
		}
		before, total = one.end, total-sizes[i]
	}
	return before, nil
}

// removeBefore starts with the hashes, by which readers know a segment. What a crash leaves goes the next time.
func (f folder) removeBefore(before int64) error {
	for _, kind := range []string{hashesFile, eventsFile, indexFile, summaryFile} {
		firsts, err := f.segments(kind)
		for _, first := range firsts {
			if first < before {
				err = errors.Join(err, os.Remove(f.segment(first, kind)))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
