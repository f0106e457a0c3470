package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

var errAway = errors.New("the front is away")

// Each call may be lost on its way there, on its way back, or arrive again later at another front.
func TestEachLineIsStoredOnceWhateverBecomesOfItsBatch(t *testing.T) {
	c := newCluster(t, 0)
	one, other := c.front(), c.front()
	var writer int64
	rapid.Check(t, func(t *rapid.T) {
		writer++
		ctx, sandbox := context.Background(), fmt.Sprint("box", writer)
		fates := rapid.SliceOfN(rapid.SampledFrom([]string{"fine", "lost", "unanswered", "delayed", "twice"}), 0, 8).Draw(t, "fates")
		var delayed []Batch
		r := NewRemote(func(ctx context.Context, batch Batch) (err error) {
			fate := "fine"
			if len(fates) > 0 {
				fate, fates = fates[0], fates[1:]
			}
			switch fate {
			case "lost":
				return errAway
			case "delayed":
				delayed = append(delayed, batch)
				return errAway
			case "unanswered":
				err = errAway
			case "twice":
				var again sync.WaitGroup
				defer again.Wait()
				again.Go(func() { _ = other.Append(ctx, writer, batch, anyone) }) // the first's outcome counts
			}
			return errors.Join(err, one.Append(ctx, writer, batch, anyone))
		})
		var want, refused []string
		for i, isNote := range rapid.SliceOfN(rapid.Bool(), 1, 8).Draw(t, "notes") {
			event := Event{Action: fmt.Sprint("step.", i), Sandbox: sandbox}
			if isNote {
				_ = r.Note(event) // it is held
			} else if r.Record(event) != nil {
				refused = append(refused, event.Action)
				continue
			}
			want = append(want, event.Action)
		}
		for r.Record(Event{Action: "last"}) != nil {
			continue
		}
		check(t, r.Close())
		for _, batch := range delayed {
			check(t, other.Append(ctx, writer, batch, anyone))
		}
		got := actions(t, other, Query{Sandbox: sandbox})
		if !slices.IsSorted(got) || len(slices.Compact(slices.Clone(got))) != len(got) ||
			!slices.Equal(slices.DeleteFunc(slices.Clone(got), func(a string) bool { return slices.Contains(refused, a) }), want) {
			t.Fatalf("the log has %q, want %q and perhaps %q", got, want, refused)
		}
	})
}

func TestRecordsThatWaitTogetherShareABatch(t *testing.T) {
	sizes, proceed := make(chan int, 2), make(chan struct{})
	r := NewRemote(func(_ context.Context, batch Batch) error {
		sizes <- len(batch.Lines)
		<-proceed
		return nil
	})
	defer r.Close()
	must(t, r.Note(Event{Action: "first"}))
	<-sizes
	var returned atomic.Int64
	var running sync.WaitGroup
	for range 20 {
		running.Go(func() {
			if r.Record(Event{Action: "next"}) == nil {
				returned.Add(1)
			}
		})
	}
	eventually(t, "they wait", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.waiting) == 21
	})
	proceed <- struct{}{}
	if size := <-sizes; size != 20 || returned.Load() != 0 {
		t.Errorf("the batch has %d, and %d returned before its commit", size, returned.Load())
	}
	close(proceed)
	if running.Wait(); returned.Load() != 20 {
		t.Errorf("%d succeeded", returned.Load())
	}
}

func TestAWorkerHoldsOnlySoMuchThroughAnOutage(t *testing.T) {
	p := newCluster(t, 0).front()
	var back atomic.Bool
	r := NewRemote(func(ctx context.Context, batch Batch) error {
		if !back.Load() {
			return errAway
		}
		return p.Append(ctx, 1, batch, anyone)
	})
	defer r.Close()
	for range 12 {
		_ = r.Note(Event{Action: "large", Details: Details{"text": strings.Repeat("x", 1_000_000)}}) // it is held or counted
	}
	huge := Event{Action: "huge", Details: Details{"text": strings.Repeat("x", maxSentLine)}}
	_ = r.Note(huge)
	if err := r.Record(Event{Action: "refused"}); !errors.Is(err, errAway) {
		t.Errorf("a record gives %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := r.Flush(ctx); !errors.Is(err, errAway) {
		t.Errorf("a flush gives %v", err)
	}
	back.Store(true)
	must(t, r.Flush(t.Context()))
	if err := r.Record(huge); err == nil || !strings.Contains(err.Error(), "the most is") {
		t.Errorf("a huge record gives %v", err)
	}
	expectActions(t, p, append(slices.Repeat([]string{"large"}, 8), "huge", outageAction)...)
	if outage := events(t, p, Query{Action: outageAction})[0]; string(outage.Details) != `{"dropped":4,"refused":1}` || outage.Worker != anyone.Name {
		t.Errorf("the outage is %s", outage.Line)
	}
	if err := r.Scan("a", nil); !errors.Is(err, ErrOnFront) {
		t.Errorf("reading gives %v", err)
	}
}

const sentStart = `{"v":1,"time":"2026-01-02T03:04:05Z","source":"host",`

var badLines = map[string]string{
	`hunter2`: "not an event",
	sentStart + `"action":"a"}` + "\n" + `{}`:                              "not an event",
	sentStart + `"action":"a","hunter2":1}`:                                "not an event",
	sentStart + `"action":"a","v":2}`:                                      "version",
	`{"v":1,"source":"host","action":"a"}`:                                 "no time",
	sentStart + `"action":"a b"}`:                                          "not the name",
	sentStart + `"action":"a","source":"god"}`:                             "source",
	sentStart + `"action":"a","worker":"another"}`:                         "names a worker",
	sentStart + `"action":"audit.prune"}`:                                  "the log's own",
	sentStart + `"action":"a","team":"theirs"}`:                            "not its team",
	sentStart + `"action":"a","details":["hunter2"]}`:                      "not an event",
	sentStart + `"action":"audit.outage","details":{"refused":"hunter2"}}`: "not numbers",
}

func TestAFrontTrustsNothingInALine(t *testing.T) {
	p := newCluster(t, 0).front()
	var away error
	from := Sender{Name: "worker-7", Check: func(event *Event) error {
		if event.Team == "theirs" {
			return fault.New(fault.Forbidden, "that is not its team")
		}
		event.Details = Mask(func(text string) string { return strings.ReplaceAll(text, "hunter2", "[masked]") }).Scrub(event.Details)
		return away
	}}
	var batch Batch
	var want []string
	add := func(line, stored string) {
		batch.Lines, want = append(batch.Lines, Line{int64(len(want) + 1), []byte(line)}), append(want, stored)
	}
	for line, reason := range badLines {
		add(line, reason)
	}
	add(sentStart+`"action":"a","sandbox":"`+strings.Repeat("x", maxField+1)+`"}`, "longer than")
	add(sentStart+`"action":"a","details":{"x":"`+strings.Repeat("x", maxSentLine)+`"}}`, "too long")
	add(sentStart+"\n"+`"action":"a","details":{"code":{"start":"hunter2","sha256":"0"},"n":9007199254740993}}`,
		`{"v":1,"time":"2026-01-02T03:04:05Z","action":"a","source":"host","worker":"worker-7","details":{"code":{"start":"[masked]"},"n":9007199254740993}}`)
	add(sentStart+`"action":"ahead","time":"9999-01-01T00:00:00Z"}`, `"action":"ahead"`)

	away = errAway
	if err := p.Append(t.Context(), 1, batch, from); !errors.Is(err, errAway) {
		t.Errorf("a check that cannot be made gives %v", err)
	}
	away = nil
	for _, bad := range []Batch{{[]Line{{2, nil}, {2, nil}}}, {[]Line{{0, nil}}}, {[]Line{{1, make([]byte, MaxBatchBytes+1)}}}} {
		if _, known := fault.As(p.Append(t.Context(), 1, bad, from)); !known {
			t.Errorf("a batch that starts at %d is not refused", bad.Lines[0].Sequence)
		}
	}
	expectActions(t, p)
	must(t, p.Append(t.Context(), 1, batch, from))
	got := events(t, p, Query{})
	if len(got) != len(want) {
		t.Fatalf("%d of %d are stored", len(got), len(want))
	}
	for i, event := range got {
		line := string(event.Line)
		if !strings.Contains(line, want[i]) || strings.Contains(line, "hunter2") || event.Worker != from.Name ||
			event.Time.After(time.Now()) || (event.Action == refusedAction) != (i < len(want)-2) {
			t.Errorf("%.100s became %s, want %s", batch.Lines[i].Event, line, want[i])
		}
	}
}

func FuzzAdmit(f *testing.F) {
	for line := range badLines {
		f.Add([]byte(line))
	}
	f.Add([]byte(sentStart + `"action":"cell.start","details":{"code":"\u0000\n"}}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		admitted, err := anyone.admit(Line{1, line})
		must(t, err)
		event := parseLine(0, admitted.Event)
		if own := strings.HasPrefix(event.Action, "audit."); event.Worker != anyone.Name || slices.Contains(admitted.Event, '\n') ||
			!json.Valid(admitted.Event) || own && event.Action != refusedAction && event.Action != outageAction {
			t.Fatalf("it became %q", admitted.Event)
		}
	})
}
