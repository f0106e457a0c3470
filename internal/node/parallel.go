package node

import (
	"runtime"
	"sync"
)

// inParallel calls work for each item, as many at a time as there are CPUs.
func inParallel[T any](items []T, work func(T)) { atMost(runtime.NumCPU(), items, work) }

// atMost is inParallel for work that mostly waits.
func atMost[T any](atOnce int, items []T, work func(T)) {
	var working sync.WaitGroup
	slots := make(chan struct{}, atOnce)
	for _, item := range items {
		slots <- struct{}{}
		working.Go(func() {
			defer func() { <-slots }()
			work(item)
		})
	}
	working.Wait()
}
