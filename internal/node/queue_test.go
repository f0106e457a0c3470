package node

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

var errLeft = errors.New("the caller left")

type caller struct {
	tenant string
	leave  func()
	result chan error
}

func arrive(q *fairQueue, tenant string) *caller {
	ctx, cancel := context.WithCancelCause(context.Background())
	c := &caller{tenant, func() { cancel(errLeft) }, make(chan error, 1)}
	go func() { c.result <- q.acquire(ctx, tenant) }()
	synctest.Wait()
	return c
}

func (c *caller) expect(t failer, want error) {
	t.Helper()
	synctest.Wait()
	if len(c.result) == 0 {
		t.Fatalf("a caller of %s is still waiting", c.tenant)
	}
	if got := <-c.result; !errors.Is(got, want) {
		t.Fatalf("a caller of %s got %v, want %v", c.tenant, got, want)
	}
}

// queueModel serves the tenant that has gone longest since it began to wait or
// was last served.
type queueModel struct {
	held, clock int
	waiting     []*caller // in order of arrival
	since       map[string]int
}

func (m *queueModel) stamp(tenant string) {
	m.clock++
	m.since[tenant] = m.clock
}

func (m *queueModel) add(c *caller) {
	if !slices.ContainsFunc(m.waiting, func(other *caller) bool { return other.tenant == c.tenant }) {
		m.stamp(c.tenant)
	}
	m.waiting = append(m.waiting, c)
}

func (m *queueModel) remove(c *caller) {
	m.waiting = slices.DeleteFunc(m.waiting, func(other *caller) bool { return other == c })
}

func (m *queueModel) serve() *caller {
	next := slices.MinFunc(m.waiting, func(a, b *caller) int { return m.since[a.tenant] - m.since[b.tenant] })
	m.remove(next)
	m.stamp(next.tenant)
	m.held++
	return next
}

func TestTheQueueFollowsItsModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(1, 3).Draw(t, "size")
		steps := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "release", "b", "a", "c", "release", "leave", "force"}), 20, 60).Draw(t, "steps")
		rapid.SyncTest(t, func(t *rapid.T) {
			q, model := newFairQueue(size), queueModel{since: map[string]int{}}
			for _, step := range steps {
				switch step {
				case "force":
					q.force()
					model.held++
				case "release":
					if model.held == 0 {
						continue
					}
					q.release()
					if model.held--; model.held < size && len(model.waiting) > 0 {
						model.serve().expect(t, nil)
					}
				case "leave":
					if len(model.waiting) == 0 {
						continue
					}
					c := model.waiting[rapid.IntRange(0, len(model.waiting)-1).Draw(t, "who")]
					c.leave()
					model.remove(c)
					c.expect(t, errLeft)
				default:
					c := arrive(q, step)
					t.Cleanup(c.leave)
					if model.held < size {
						model.held++
						c.expect(t, nil)
					} else {
						model.add(c)
					}
				}
				if q.waiting() != len(model.waiting) || q.idle() != (model.held == 0) {
					t.Fatalf("after %s, %d wait and %d hold; want %d and %d", step, q.waiting(), q.held, len(model.waiting), model.held)
				}
			}
		})
	})
}

func TestOneTenantsBurstIsBoundedAndDelaysAnotherByOneTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newFairQueue(1)
		q.force()
		for range maxWaiting {
			go func() { _ = q.acquire(t.Context(), "busy") }()
		}
		synctest.Wait()
		if err := q.acquire(t.Context(), "busy"); !fault.Is(err, fault.Busy) {
			t.Errorf("a call past the queue's length got %v", err)
		}
		quiet := arrive(q, "quiet")
		defer quiet.leave()
		q.release()
		q.release()
		quiet.expect(t, nil)
	})
}

func TestNoSlotIsLostWhenAGrantRacesACancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newFairQueue(1)
		for range 300 {
			q.force()
			c := arrive(q, "a")
			c.leave()
			q.release()
			if <-c.result == nil {
				q.release()
			}
			if !q.idle() || q.waiting() != 0 || len(q.byTenant) != 0 {
				t.Fatalf("%d hold, and %d wait", q.held, q.waiting())
			}
		}
	})
}
