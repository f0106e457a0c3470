package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"
)

const (
	bareRate  = "bare restore and delete"
	loadRate  = "sustained create, run, kill"
	loadHits  = "sustained creates that hit the pool"
	burstPace = "200 at the sustained rate"
	burst     = "a burst of 200"
	burstLost = "creates of the burst that failed"

	burstSize = 200
	loadShare = 10
	// cyclesPerCaller are timed in each round. As many as leadIn before them use up a pool, and are not.
	cyclesPerCaller, leadIn = 10, 12
)

func loadMeasures() []Measure {
	return []Measure{
		{Name: bareRate, Unit: "/s", Note: "each with the first pandas cell; two callers for each core"},
		Measure{Name: loadRate, Unit: "/s"}.atLeastTimes(0.8, bareRate),
		{Name: loadHits, Unit: "%"},
		{Name: burstPace, Unit: "s"},
		Measure{Name: burst, Unit: "s", Note: "each runs the cell and is killed", needs: "some of it failed"}.atMostTimes(1.25, burstPace),
		Measure{Name: burstLost}.atMost(0),
	}
}

// measureLoad gives each round a fresh server, whose pools have not grown, and
// ends it before the baseline, which its refills would slow.
func (r *run) measureLoad(ctx context.Context) error {
	for round := range r.share(loadShare) {
		err := r.sustain(bareRate, func() error {
			_, err := r.bare.restore(ctx)
			return err
		})
		if err != nil {
			return err
		}
		err = r.onFreshServer(ctx, fmt.Sprint("load-", round), func(on *subject) error {
			return errors.Join(r.sustain(loadRate, func() error { return on.cycle(ctx) }), r.recordHits(ctx, loadHits, on))
		})
		if err != nil {
			return err
		}
	}
	for _, rate := range r.samples[loadRate] {
		r.add(burstPace, burstSize/rate)
	}
	return r.onFreshServer(ctx, "burst", func(on *subject) error { return r.measureBurst(ctx, on) })
}

func (r *run) onFreshServer(ctx context.Context, name string, use func(*subject) error) error {
	on, err := startSubject(ctx, r.dirsFor(name), r.env)
	if err != nil {
		return err
	}
	defer on.stop()
	return use(on)
}

func (s *subject) cycle(ctx context.Context) error {
	sandbox, err := s.createAndAsk(ctx)
	if err != nil {
		return err
	}
	return s.Kill(ctx, sandbox.SandboxID)
}

// sustain records how many cycles end in a second, while every caller has one under way.
func (r *run) sustain(name string, cycle func() error) error {
	callers := 2 * runtime.NumCPU()
	first, last := leadIn, leadIn+callers*cyclesPerCaller
	var mu sync.Mutex // guards the two below
	var ends []time.Time
	var failure error
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for more := true; more; {
				err := cycle()
				mu.Lock()
				ends, failure = append(ends, time.Now()), errors.Join(failure, err)
				more = failure == nil && len(ends) <= last
				mu.Unlock()
			}
		})
	}
	if all.Wait(); failure != nil {
		return fmt.Errorf("%s: %w", name, failure)
	}
	r.add(name, float64(last-first)/ends[last].Sub(ends[first]).Seconds())
	return nil
}

func (r *run) measureBurst(ctx context.Context, on *subject) error {
	failures := make(chan error, burstSize)
	var all sync.WaitGroup
	began := time.Now()
	for range burstSize {
		all.Go(func() {
			if err := on.cycle(ctx); err != nil {
				failures <- err
			}
		})
	}
	all.Wait()
	r.add(burstLost, float64(len(failures)))
	if len(failures) == 0 { // else it ended early
		r.add(burst, time.Since(began).Seconds())
	} else {
		fmt.Fprintln(r.options.Progress, "A call of the burst failed:", <-failures)
	}
	return ctx.Err()
}
