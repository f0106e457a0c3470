package sieve

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/trace"
)

type record struct {
	action  string
	details map[string]any
}

// running returns a sieve whose log takes so many records under each share.
func running(room int) (*Sieve, *[]record) {
	s, records, spent := new(Sieve), new([]record), map[string]int{}
	s.Enter(Running, func(share, action string, details map[string]any) bool {
		if spent[share]++; share == Counted || spent[share] > room && action != "trace.dropped" {
			return false
		}
		*records = append(*records, record{action, details})
		return true
	})
	return s, records
}

func TestEveryEventIsRecordedOrCounted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, records := running(rapid.SampledFrom([]int{0, 3, 1 << 20}).Draw(t, "room"))
		var taken, accounted int64
		for range rapid.IntRange(0, 12).Draw(t, "bursts") {
			event := trace.Event{
				Kind: trace.Kind(rapid.Uint8Max(uint8(trace.Kinds)-1).Draw(t, "kind")), Call: "call",
				PID: rapid.Uint32Range(1, 2).Draw(t, "pid"), Errno: rapid.Uint16Max(1).Draw(t, "errno"),
			}
			pattern := rapid.SampledFrom([]string{"/etc/%d", "/%d/a", "/home/user/.%d", "%.0d", "/same%[1]T"}).Draw(t, "path")
			for i := range rapid.IntRange(0, 400).Draw(t, "count") {
				event.Path = fmt.Sprintf(pattern, i)
				s.Take(event)
				taken++
			}
			if rapid.Bool().Draw(t, "flush") {
				s.Lost("kernel", 3)
				s.Flush()
				taken += 3
			}
		}
		s.Close()
		for _, r := range *records {
			count, isCount := r.details["count"].(int64)
			if !isCount {
				count = 1
			}
			groups, _ := r.details["groups"].(map[string]int64)
			var inGroups int64
			for _, some := range groups {
				inGroups += some
			}
			if accounted += count; groups != nil && (inGroups != count || len(groups) > maxGroups+1) {
				t.Fatalf("a summary does not add up: %v", r.details)
			}
		}
		if accounted != taken {
			t.Fatalf("took %d events, and the log accounts for %d", taken, accounted)
		}
	})
}

func TestAFloodOverManyFoldersLeavesRoomForTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, records := running(1 << 20)
		defer s.Close()
		for i := range 50_000 {
			s.Take(trace.Event{Kind: trace.Open, PID: 2, Path: fmt.Sprintf("/tmp/%d/file", i)})
			s.Take(trace.Event{Kind: trace.Open, PID: 2, Path: fmt.Sprintf("/made-up-%d/file", i)})
		}
		flood := len(*records)
		s.Take(trace.Event{Kind: trace.Open, PID: 2, Path: "/etc/passwd"})
		s.Take(trace.Event{Kind: trace.Mount, PID: 2, Call: "mount"})
		if flood > 400 || len(*records) != flood+2 {
			t.Fatalf("the flood made %d records, and what followed %d", flood, len(*records)-flood)
		}
		s.Take(trace.Event{Kind: trace.Open, PID: 2, Path: "/tmp/1/file"}) // its lock orders those reads before the timer's writes
		time.Sleep(summaryDelay)
		synctest.Wait()
		if last := (*records)[len(*records)-1]; last.action != "trace.summary" {
			t.Fatalf("no summary came by itself: %v", last)
		}
	})
}
