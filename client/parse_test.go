package client

import (
	"bytes"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestAGrowingLogIsReadOnceAndInOrder(t *testing.T) {
	const limit = 5
	rapid.Check(t, func(t *rapid.T) {
		var log []LogEntry
		for millis, count := range rapid.SliceOfN(rapid.IntRange(0, limit), 1, 12).Draw(t, "entries in each millisecond") {
			for range count {
				log = append(log, LogEntry{Time: time.UnixMilli(int64(millis)), Message: strconv.Itoa(len(log))})
			}
		}
		var cursor logCursor
		var read []LogEntry
		for written, more := 0, true; written < len(log) || more; {
			written = min(written+rapid.IntRange(1, 8).Draw(t, "growth"), len(log))
			page := slices.DeleteFunc(slices.Clone(log[:written]), func(e LogEntry) bool { return e.Time.UnixMilli() < cursor.millis })
			page = page[:min(len(page), limit)]
			read, more = append(read, cursor.advance(page, limit)...), len(page) == limit
		}
		if !slices.EqualFunc(read, log, func(a, b LogEntry) bool { return a.Message == b.Message }) {
			t.Fatalf("read %v of %v", read, log)
		}
	})
}

func TestAFrameIsReadWholeOrNotAtAll(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		output := rapid.SliceOf(rapid.Byte()).Draw(t, "output")
		encoded := encodeFrame(object{"event": object{"data": object{"stdout": output}}})
		if f, err := readFrame(bytes.NewReader(encoded)); err != nil || !bytes.Equal(f.Event.Data.Stdout, output) {
			t.Fatalf("got %q, %v", f.Event.Data.Stdout, err)
		}
		if _, err := readFrame(bytes.NewReader(encoded[:rapid.IntRange(0, len(encoded)-1).Draw(t, "cut")])); err == nil {
			t.Fatal("a part was taken for a frame")
		}
	})
}
