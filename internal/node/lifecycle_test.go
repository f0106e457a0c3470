package node

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

func TestAMachineOnlyMovesForward(t *testing.T) {
	for from := unused; from <= ended; from++ {
		for to := unused; to <= ended; to++ {
			allowed, want := from < to && from != suspending, from
			if allowed {
				want = to
			}
			if s := from; s.become(to) != allowed || s != want {
				t.Errorf("from %d to %d: the state is %d, want %d", from, to, s, want)
			}
		}
	}
}

func TestOfEndingsThatRaceOneIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTestNode(t)
		guest := n.add(t, "s", silent)
		var endings sync.WaitGroup
		for range 4 {
			endings.Go(func() { time.Sleep(testTimeout); _ = n.Kill("s") })
			endings.Go(func() { time.Sleep(testTimeout); guest.Close() })
		}
		endings.Wait()
		synctest.Wait()
		if causes := n.causes("s"); len(causes) != 1 {
			t.Errorf("the sandbox ended with %v", causes)
		}
		n.expectEmpty(t)
	})
}

func TestASandboxEndsAtItsLatestDeadline(t *testing.T) {
	for _, timeout := range []time.Duration{testTimeout / 2, 2 * testTimeout} {
		synctest.Test(t, func(t *testing.T) {
			n := newTestNode(t)
			n.add(t, "s", silent)
			deadline := time.Now().Add(timeout)
			must(t, n.SetDeadline("s", deadline))
			expectEnded(t, n.Do(t.Context(), "s", wire.Call{}), OutOfTime)
			if !time.Now().Equal(deadline) { // the bubble's clock is exact
				t.Errorf("it ended at %v, want %v", time.Now(), deadline)
			}
			if err := n.SetDeadline("s", deadline.Add(time.Hour)); !fault.Is(err, fault.Gone) {
				t.Errorf("moving the deadline afterwards gave %v", err)
			}
			n.expectEmpty(t)
		})
	}
}

func TestAnEndSaysWhichLimitCausedIt(t *testing.T) {
	for _, c := range []struct {
		cause Cause
		limit wire.Limit
		words string
	}{
		{OutOfTime, wire.LimitTime, "timeout"},
		{OutOfMemory, wire.LimitMemory, "limit of 1GiB"},
		{OutOfTasks, wire.LimitProcesses, "limit of 64 processes and threads (start fewer, or raise profiles.test.limits.processes"},
		{Killed, "", "killed"},
		{GuestFault, "", "guest agent"},
		{Crashed, "", "a failure of Caisson"},
	} {
		if limit, reason := c.cause.Limit(), c.cause.Explain(testProfile); limit != c.limit || !strings.Contains(reason, c.words) {
			t.Errorf("%s has the limit %q and the reason %q", c.cause, limit, reason)
		}
	}
}
