package worker

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"
)

func TestARequestWaitsOutAHandover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gates{open: map[string]*gate{}}
		reopen, _ := g.shut("a", false)
		impatient, leaveEarly := context.WithCancel(t.Context())
		outcomes := make(chan error, 2)
		for _, ctx := range []context.Context{t.Context(), impatient} {
			go func() {
				leave, err := g.enter(ctx, "a")
				if err == nil {
					leave()
				}
				outcomes <- err
			}()
		}
		if synctest.Wait(); len(outcomes) > 0 {
			t.Fatal("a request did not wait")
		}
		if leaveEarly(); !errors.Is(<-outcomes, context.Canceled) {
			t.Error("a request got in during the handover")
		}
		reopen()
		if must(t, <-outcomes); !g.isEmpty() {
			t.Error("a gate is left")
		}
	})
}

func TestGatesFollowTheirModel(t *testing.T) {
	over, cancel := context.WithCancel(t.Context())
	cancel()
	rapid.Check(t, func(t *rapid.T) {
		g, ids := gates{open: map[string]*gate{}}, rapid.SampledFrom([]string{"a", "b", newWork})
		inside, handovers := map[string][]func(){}, map[string]func(){}
		t.Repeat(map[string]func(*rapid.T){
			"enter": func(t *rapid.T) {
				id := ids.Draw(t, "id")
				leave, err := g.enter(over, id)
				if (err == nil) != (handovers[id] == nil) {
					t.Fatalf("entering gave %v", err)
				}
				if err == nil {
					inside[id] = append(inside[id], leave)
				}
			},
			"leave": func(t *rapid.T) {
				if id := ids.Draw(t, "id"); inside[id] != nil {
					inside[id][0]()
					if inside[id] = inside[id][1:]; len(inside[id]) == 0 {
						delete(inside, id)
					}
				}
			},
			"shut": func(t *rapid.T) {
				id, force := ids.Draw(t, "id"), rapid.Bool().Draw(t, "force")
				reopen, ok := g.shut(id, force)
				if ok != (handovers[id] == nil && (force || inside[id] == nil)) {
					t.Fatalf("shutting gave %v", ok)
				}
				if ok {
					handovers[id] = reopen
				}
			},
			"reopen": func(t *rapid.T) {
				if id := ids.Draw(t, "id"); handovers[id] != nil {
					handovers[id]()
					delete(handovers, id)
				}
			},
			"": func(t *rapid.T) {
				if g.isEmpty() != (len(inside)+len(handovers) == 0) {
					t.Fatalf("it keeps %v", g.open)
				}
			},
		})
	})
}
