package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// onBoth gives a test two handles on one log, of each kind in turn.
func onBoth(t *testing.T, segmentSize int64, test func(t *testing.T, one, other Log)) {
	t.Run("folder", func(t *testing.T) {
		dir := t.TempDir()
		test(t, open(t, dir, segmentSize), open(t, dir, segmentSize))
	})
	t.Run("postgres", func(t *testing.T) {
		c := newCluster(t, segmentSize)
		test(t, c.front(), c.front())
	})
}

// expectProblem wants one with those words in it, or with none a good log.
func expectProblem(t tester, log Log, outside, want string) Verdict {
	t.Helper()
	verdict, err := log.Verify(context.Background(), Trust{Key: publicKey(), Checkpoint: outside})
	check(t, err)
	if got := strings.Join(verdict.Problems, "\n"); !strings.Contains(got, want) || want == "" && got != "" {
		t.Fatalf("the problems are %q, want %q", got, want)
	}
	return verdict
}

func exported(t tester, log Log, sandbox string) Exported {
	t.Helper()
	var export bytes.Buffer
	check(t, log.Export(context.Background(), sandbox, &export))
	all, err := VerifyExport(&export, publicKey())
	check(t, err)
	return all
}

func events(t tester, log Log, query Query) (all []Stored) {
	t.Helper()
	_, err := log.Read(context.Background(), query, func(event Stored) bool {
		all = append(all, event)
		return true
	})
	check(t, err)
	return all
}

func TestEitherLogAnswersQueriesThroughAnyHandle(t *testing.T) {
	onBoth(t, 2000, func(t *testing.T, one, other Log) {
		expectActions(t, other)
		seal(t, other)
		expectProblem(t, other, "", "")
		names := []string{"egress.connect", "egress.close", "egressive", "cell.start"}
		sandboxes := []string{"a", "b", "nul\x00'"}
		for i := range 300 {
			must(t, one.Note(Event{Action: names[i%4], Sandbox: sandboxes[i%3]}))
			if i%50 == 49 {
				seal(t, one)
				time.Sleep(2 * time.Millisecond)
			}
		}
		must(t, one.Record(Event{Action: "last"}))
		all := events(t, other, Query{})
		if len(all) != 301 || all[300].Action != "last" {
			t.Fatalf("the other handle sees %d records", len(all))
		}
		since, until := all[100].Time, all[199].Time
		for _, query := range []Query{
			{Backward: true}, {From: 170}, {From: 170, Backward: true}, {From: 400}, {Sandbox: "a"}, {Sandbox: sandboxes[2], Backward: true},
			{Sandbox: "none"}, {Action: "egress"}, {Action: "egress.close", Backward: true}, {Action: "egress", Sandbox: "b", From: 7},
			{Since: since}, {Until: until, Backward: true}, {Since: since, Until: until, Sandbox: "a"}, {Since: since, Until: until, Action: "cell"},
		} {
			var got, want []int64
			for _, e := range all {
				if (query.Sandbox == "" || e.Sandbox == query.Sandbox) && (query.Action == "" || strings.HasPrefix(e.Action+".", query.Action+".")) &&
					e.Index >= query.From && !e.Time.Before(query.Since) && (query.Until.IsZero() || !e.Time.After(query.Until)) {
					want = append(want, e.Index)
				}
			}
			if query.Backward {
				slices.Reverse(want)
			}
			for _, e := range events(t, other, query) {
				got = append(got, e.Index)
			}
			if !slices.Equal(got, want) {
				t.Errorf("%+v gives %v, want %v", query, got, want)
			}
		}
	})
}

func TestEitherLogKeepsEachWritersOrder(t *testing.T) {
	onBoth(t, 20_000, func(t *testing.T, one, other Log) {
		const writers, each = 8, 100
		early := fill(t, one, 3)
		var running sync.WaitGroup
		for w := range writers {
			running.Go(func() {
				log := []Log{one, other}[w%2]
				for i := range each {
					write := []func(Event) error{log.Record, log.Note, log.Note}[i%3]
					err := write(Event{Action: fmt.Sprint("step.", i), Sandbox: fmt.Sprint("box", w)})
					if err == nil && i%25 == 0 {
						_, err = log.Seal(t.Context())
					}
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		running.Wait()
		must(t, one.Flush(t.Context()))
		if size := seal(t, other).Size; size != 3+writers*each {
			t.Fatalf("it has %d records", size)
		}
		for w := range writers {
			for i, action := range actions(t, one, Query{Sandbox: fmt.Sprint("box", w)}) {
				if action != fmt.Sprint("step.", i) {
					t.Fatalf("writer %d has %s in place %d", w, action, i)
				}
			}
		}
		expectProblem(t, one, early.Note, "")
		if got := exported(t, other, "box3").Records; got != each {
			t.Errorf("the export has %d records", got)
		}
	})
}

func TestEitherLogIsPrunedAndStillProves(t *testing.T) {
	onBoth(t, 1000, func(t *testing.T, one, other Log) {
		var checkpoints []Checkpoint
		for range 8 {
			checkpoints = append(checkpoints, fill(t, one, 13))
		}
		must(t, other.Prune(t.Context(), Retention{Age: time.Hour, Size: 1 << 30}, math.MaxInt64))
		if kept := expectProblem(t, one, "", "").PrunedBefore; kept != 0 {
			t.Fatalf("records within the retention went, up to %d", kept)
		}
		must(t, other.Prune(t.Context(), Retention{Size: 1}, 45))
		kept := expectProblem(t, one, checkpoints[5].Note, "").PrunedBefore
		if kept == 0 || kept > 45 || events(t, one, Query{})[0].Index != kept {
			t.Fatalf("it keeps records from %d on, and a sink lacks those from 45", kept)
		}
		expectProblem(t, one, checkpoints[0].Note, "have been pruned")
		if all := exported(t, one, "a"); all.PrunedBefore != kept || all.Records != len(events(t, one, Query{Sandbox: "a"})) || all.Records == 0 {
			t.Fatalf("the export is %+v", all)
		}

		time.Sleep(5 * time.Millisecond)
		must(t, one.Prune(t.Context(), Retention{Age: time.Millisecond}, math.MaxInt64))
		expectActions(t, other, pruneAction)
		fill(t, other, 5)
		expectProblem(t, one, "", "")
		if got := exported(t, one, "a").Records; got != 3 {
			t.Errorf("the export has %d records", got)
		}
	})
}

func TestEitherLogsCursorHasOneHolder(t *testing.T) {
	onBoth(t, 0, func(t *testing.T, one, other Log) {
		moveBy := func(log Log, by int64, failure error) (bool, error) {
			return log.Cursor("sink-x").Advance(t.Context(), func(_ context.Context, from int64) (int64, error) { return from + by, failure })
		}
		_, err := one.Cursor("sink-x").Advance(t.Context(), func(context.Context, int64) (int64, error) {
			if ran, err := moveBy(other, 100, nil); ran || err != nil {
				t.Errorf("a second holder ran: %v, %v", ran, err)
			}
			return 7, nil
		})
		must(t, err)
		down := errors.New("down")
		if _, err := moveBy(other, 100, down); !errors.Is(err, down) {
			t.Errorf("a failed step gives %v", err)
		}
		_, err = moveBy(other, 2, nil)
		must(t, err)
		if at, err := one.Cursor("sink-x").Position(t.Context()); err != nil || at != (Position{Next: 9}) {
			t.Errorf("it is at %+v, %v", at, err)
		}

		must(t, one.KeepLastPolicy("sha256:1"))
		if last, err := other.LastPolicy(); last != "sha256:1" {
			t.Errorf("the last policy is %q, %v", last, err)
		}
	})
}
