package verify

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/score"
)

const (
	// trialTimeout bounds a probe, and patience a wait for what should come at once. A loaded host reaches neither.
	trialTimeout, patience = 3 * time.Minute, 20 * time.Second
	maxEvidence            = 500

	noSetting = "No setting turns this off, so the fault is in this host or this build of Caisson. Run \"caisson doctor\", and report it."
)

// trial is one run of a probe. As in a test, its methods are for the probe's own goroutine.
type trial struct {
	*run
	ctx      context.Context
	findings []*finding
	// abandoned is set if the probe could not show what it set out to.
	abandoned bool
	cleanups  []func()
}

// finding is a check, with what it costs if it did not hold.
type finding struct {
	score.Check
	// cost is a share of the weight. At 1 the line fails.
	cost   float64
	remedy string
}

func (t *trial) add(ok *bool, cost float64, format string, args ...any) *finding {
	f := &finding{Check: score.Check{OK: ok, Text: fmt.Sprintf("%.*s", maxEvidence, fmt.Sprintf(format, args...))}, cost: cost}
	t.findings = append(t.findings, f)
	return f
}

// check fails the line unless ok. Its words say what was seen, so that they are true either way.
func (t *trial) check(ok bool, format string, args ...any) *finding {
	return t.add(&ok, 1, format, args...)
}

// prefer costs a share of the line's weight unless ok.
func (t *trial) prefer(ok bool, cost float64, format string, args ...any) *finding {
	return t.add(&ok, cost, format, args...)
}

func (t *trial) note(format string, args ...any) { t.add(nil, 0, format, args...) }

func (f *finding) fix(format string, args ...any) *finding {
	f.remedy = fmt.Sprintf(format, args...)
	return f
}

func (f *finding) fromSettings() *finding {
	f.Setting = true
	return f
}

// abandon ends the probe. Unless a check has failed already, the line is not checked.
func (t *trial) abandon(format string, args ...any) {
	t.note(format, args...)
	t.abandoned = true
	runtime.Goexit()
}

// require is for the half of a probe that should succeed. Without that, a refusal would prove nothing.
func (t *trial) require(ok bool, format string, args ...any) {
	if !ok {
		t.abandon("the probe could not be set up: "+format, args...)
	}
}

func (t *trial) must(err error) { t.require(err == nil, "%v", err) }

// await reports whether a condition came to hold.
func (t *trial) await(holds func() bool) bool {
	for limit := time.Now().Add(t.slowed(patience)); !holds(); t.sleep(25 * time.Millisecond) {
		if time.Now().After(limit) {
			return false
		}
	}
	return true
}

func (t *trial) sleep(pause time.Duration) {
	select {
	case <-time.After(pause):
	case <-t.ctx.Done():
		t.must(t.ctx.Err())
	}
}

func (r *run) slowed(usual time.Duration) time.Duration {
	return usual * time.Duration(max(1, r.can.Slowness))
}

// try runs a control's probe.
func (r *run) try(ctx context.Context, control score.Control, probe probe) score.Line {
	ctx, cancel := context.WithTimeout(ctx, r.slowed(trialTimeout))
	t, done := &trial{run: r, ctx: ctx}, make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			// This runs inside the server, on what a guest has said.
			if cause := recover(); cause != nil {
				t.note("the probe broke: %v", cause)
				t.abandoned = true
			}
		}()
		t.must(ctx.Err())
		switch {
		case probe.needs == network && !r.can.Network:
			t.check(true, "the tier %s has no network", r.profile.Tier).fromSettings()
		case probe.needs == linux && !r.can.Linux:
			t.abandon("the probe is a Linux program, which the tier %s cannot run", r.profile.Tier)
		default:
			probe.run(t)
		}
	}()
	<-done
	cancel()
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
	return t.line(control)
}

func (t *trial) line(control score.Control) score.Line {
	line := score.Line{Control: control, Status: score.Pass}
	share, remedies := 1.0, []string(nil)
	var probed, read, failedProbe bool
	for _, f := range t.findings {
		if line.Checks = append(line.Checks, f.Check); f.OK == nil {
			continue
		}
		if probed, read = probed || !f.Setting, read || f.Setting; *f.OK {
			continue
		}
		if share -= f.cost; f.cost >= 1 {
			line.Status, failedProbe = score.Fail, failedProbe || !f.Setting
		}
		if remedy := cmp.Or(f.remedy, noSetting); !slices.Contains(remedies, remedy) {
			remedies = append(remedies, remedy)
		}
	}
	line.Fix = strings.Join(remedies, " ")
	switch {
	case line.Status == score.Fail && failedProbe:
		line.Method = score.ByProbe
	case line.Status == score.Fail:
		line.Method = score.FromSettings
	case t.abandoned || !probed && !read:
		line.Status = score.NotChecked
	default:
		if line.Method, line.Points = score.FromSettings, math.Round(100*max(share, 0)*float64(control.Weight))/100; probed {
			line.Method = score.ByProbe
		}
	}
	return line
}

// outcome is the evidence of a call that may fail.
func outcome(err error) string {
	if err == nil {
		return "it succeeded"
	}
	return err.Error()
}

func listed(items []string) string { return cmp.Or(strings.Join(items, ", "), "none") }

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}
