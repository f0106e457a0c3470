package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"hash/fnv"
	"runtime"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/guard"
	"github.com/caisson-sandbox/caisson/internal/guard/guardtest"
)

const (
	hashedLogs  = "ordinary logs, FNV-1a"
	guardedLogs = "ordinary logs, default guard"
	maskedLogs  = "ordinary logs, every kind masked"

	logSize, logChunk = 8 << 20, 32 << 10
	storedSecrets     = 10
)

// guardedAtLeast gives a row the guard's target. The baseline only tells how fast the core is.
func guardedAtLeast(name string) Measure {
	return Measure{Name: name, Unit: "MB/s", Baseline: hashedLogs, Note: fmt.Sprintf("one core, %d stored secrets", storedSecrets)}.atLeastRate(100)
}

func guardMeasures() []Measure {
	return []Measure{{Name: hashedLogs, Unit: "MB/s", Note: "one multiplication for each byte"}, guardedAtLeast(guardedLogs), guardedAtLeast(maskedLogs)}
}

// measureGuard streams logs through the guard, in this process.
func (r *run) measureGuard(context.Context) error {
	logs := guardtest.OrdinaryLogs(logSize)
	var known []guard.Known
	for i := range storedSecrets {
		known = append(known, guard.Known{Name: fmt.Sprint("secret-", i), Value: "sk-" + rand.Text()})
	}
	with := func(others guard.Action) *guard.Guard {
		return guard.New(guard.Actions{guard.Secret: guard.Mask, guard.Credential: others, guard.Personal: others, guard.Injection: others}, known)
	}
	guards := map[string]*guard.Guard{guardedLogs: with(guard.Record), maskedLogs: with(guard.Mask)}
	recordRate := func(name string, began time.Time) {
		r.add(name, logSize/1e6/time.Since(began).Seconds())
	}
	hash := fnv.New64a()
	defer runtime.KeepAlive(hash) // or the compiler may drop its work
	for range r.rounds {
		began := time.Now()
		hash.Write(logs)
		recordRate(hashedLogs, began)
		for name, g := range guards {
			began, stream, passed := time.Now(), g.Stream(), 0
			for chunk := range slices.Chunk(logs, logChunk) {
				out, _ := stream.Write(chunk)
				passed += len(out)
			}
			rest, _ := stream.Close()
			if recordRate(name, began); passed+len(rest) != len(logs) {
				return fmt.Errorf("%s: %d bytes came out as %d", name, len(logs), passed+len(rest))
			}
		}
	}
	return nil
}
