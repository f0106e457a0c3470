package wasmguest

import (
	"crypto/rand"
	"io"
	seeded "math/rand/v2"
	"time"
)

// fixedEpoch is when each program of a deterministic sandbox starts.
var fixedEpoch = time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)

// fixedStep is how far each look moves a fixed clock, so that a program that waits by looking ends.
const fixedStep = 10 * time.Microsecond

// clock is one process's time and chance.
type clock struct {
	began time.Time
	fixed bool
	// passed is how far a fixed clock has moved.
	passed time.Duration
	random io.Reader
}

func newClock(fixed bool) clock {
	if fixed {
		return clock{began: fixedEpoch, fixed: true, random: seeded.NewChaCha8([32]byte{})}
	}
	return clock{began: time.Now(), random: rand.Reader}
}

// monotonic is never zero, which Go's runtime takes for a broken clock.
func (c *clock) monotonic() int64 {
	if !c.fixed {
		return 1 + int64(time.Since(c.began))
	}
	c.passed += fixedStep
	return int64(c.passed)
}

func (c *clock) now() time.Time {
	if c.fixed {
		return c.began.Add(time.Duration(c.monotonic()))
	}
	return time.Now()
}

func (c *clock) wall() (seconds int64, nanoseconds int32) {
	now := c.now()
	return now.Unix(), int32(now.Nanosecond())
}

// sleep takes as long on a fixed clock, which then moves by exactly that. It reports whether done let it finish.
func (c *clock) sleep(length time.Duration, done <-chan struct{}) bool {
	timer := time.NewTimer(length)
	defer timer.Stop()
	select {
	case <-timer.C:
		c.passed += max(length, 0)
		return true
	case <-done:
		return false
	}
}
