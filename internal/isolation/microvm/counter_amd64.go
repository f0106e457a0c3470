package microvm

import (
	"sync"
	"time"
)

func readCounter() uint64

// counterKHz measures the CPU's time-stamp counter, which an emulated guest reads as its own.
var counterKHz = sync.OnceValue(func() uint64 {
	// Of several tries, the one that was interrupted least.
	sample := func() (at time.Time, ticks uint64) {
		least := time.Hour
		for range 16 {
			before, count := time.Now(), readCounter()
			if took := time.Since(before); took < least {
				at, ticks, least = before, count, took
			}
		}
		return at, ticks
	}
	began, first := sample()
	time.Sleep(50 * time.Millisecond)
	ended, last := sample()
	return uint64(float64(last-first) / ended.Sub(began).Seconds() / 1000)
})
