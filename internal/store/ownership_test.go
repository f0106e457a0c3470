package store

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/store/storetest"
)

// tenant is a worker as it sees itself. It acts on what it believes, even after it has been retired.
type tenant struct {
	Worker
	revision int64
	// has is set from when it takes the sandbox on until it knows that it has given it up.
	has, retired bool
	row          Sandbox
}

func (w *tenant) next() int64 {
	w.revision++
	return w.revision
}

// ownership is one sandbox among some workers, with what its callers have been told.
type ownership struct {
	s       *Store
	workers []*tenant
	// owner is nil while none has the row.
	owner *tenant
	told  Sandbox
	// sent holds each write that has had its answer. A copy of any may still arrive.
	sent  []func() error
	names *int
}

func (o *ownership) name() string {
	*o.names++
	return fmt.Sprint("n", *o.names)
}

func (o *ownership) enrol(t *rapid.T) *tenant {
	row, _, err := o.s.EnrolWorker(t.Context(), Worker{Name: "w", Address: o.name(), Run: "r"})
	must(t, err)
	return &tenant{Worker: row}
}

func expectDone(t *rapid.T, err error, done bool) bool {
	t.Helper()
	if done && err != nil || !done && !errors.Is(err, ErrNotFound) {
		t.Fatalf("got %v, and it should have been done: %v", err, done)
	}
	return done
}

// write has a worker that believes that it has the sandbox make a write. Only its owner's is done.
func (o *ownership) write(change func(*rapid.T, *Sandbox) (isNetwork, release bool)) func(*rapid.T) {
	return func(t *rapid.T) {
		believers := slices.DeleteFunc(slices.Clone(o.workers), func(w *tenant) bool { return !w.has })
		if len(believers) == 0 {
			t.Skip()
		}
		w := believers[rapid.IntRange(0, len(believers)-1).Draw(t, "worker")]
		row, revision, ctx := w.row, w.next(), t.Context()
		isNetwork, release := change(t, &row)
		send := func() error { return o.s.PutState(ctx, row, revision, release) }
		if isNetwork {
			send = func() error { return o.s.PutNetwork(ctx, Write{row.ID, row.Epoch, revision}, row.Network) }
		}
		if expectDone(t, send(), o.owner == w) {
			w.row, o.told = row, row
		}
		if o.sent = append(o.sent, send); release {
			if w.has = false; o.owner == w {
				o.owner = nil
			}
			// A worker that got no answer sends it again under a new revision, until it takes the sandbox on again.
			o.sent = append(o.sent, func() error {
				if w.has || w.row.Notice != row.Notice {
					return nil
				}
				return o.s.PutState(ctx, row, w.next(), true)
			})
		}
	}
}

func (o *ownership) actions() map[string]func(*rapid.T) {
	index := rapid.IntRange(0, len(o.workers)-1)
	return map[string]func(*rapid.T){
		"pause or resume": o.write(func(t *rapid.T, b *Sandbox) (_, _ bool) {
			b.State, b.Moving, b.Notice = rapid.SampledFrom([]State{Paused, Running}).Draw(t, "state"), false, o.name()
			return false, false
		}),
		"network": o.write(func(_ *rapid.T, b *Sandbox) (_, _ bool) {
			b.Network = o.name()
			return true, false
		}),
		"release": o.write(func(_ *rapid.T, b *Sandbox) (_, _ bool) {
			b.Moving, b.Notice = b.State == Running, o.name()
			return false, true
		}),
		"late": func(t *rapid.T) {
			for _, again := range o.sent[max(0, len(o.sent)-8):] {
				if err := again(); !errors.Is(err, ErrNotFound) {
					must(t, err)
				}
			}
		},
		"claim": func(t *rapid.T) {
			w := o.workers[index.Draw(t, "worker")]
			if expectDone(t, o.s.Claim(t.Context(), o.told.ID, w.Worker), o.owner == nil && !w.retired && o.told.State != Ended) {
				o.owner = w
			}
		},
		"take on": func(t *rapid.T) {
			for _, w := range o.workers {
				if w.has {
					continue
				}
				if row, err := o.s.TakeOn(t.Context(), o.told.ID, w.Epoch, w.next()); expectDone(t, err, o.owner == w) {
					w.row, w.has = row, true
				}
			}
		},
		"retire": func(t *rapid.T) {
			i := index.Draw(t, "worker")
			w := o.workers[i]
			if w.retired {
				o.workers[i] = o.enrol(t)
				return
			}
			if rapid.IntRange(0, 3).Draw(t, "chance") < 3 { // or few sandboxes would last
				t.Skip()
			}
			lost, err := o.s.RetireWorker(t.Context(), w.Worker, 0, "lost")
			must(t, err)
			runs := o.owner == w && o.told.State == Running && !o.told.Moving
			if w.retired = true; runs != (len(lost) == 1) {
				t.Fatalf("%d were lost", len(lost))
			}
			if runs {
				o.told.State = Ended
			}
			if o.owner == w {
				o.owner = nil
			}
		},
		"": func(t *rapid.T) {
			row, err := o.s.Sandbox(t.Context(), o.told.ID)
			must(t, err)
			if row.State != o.told.State || row.Moving != o.told.Moving || row.Notice != o.told.Notice || row.Network != o.told.Network {
				t.Fatalf("the row is %+v, and callers were told %+v", row, o.told)
			}
			if o.owner == nil && row.Epoch > 0 || o.owner != nil && row.Epoch != o.owner.Epoch {
				t.Fatalf("the row is of epoch %d, and its owner is %+v", row.Epoch, o.owner)
			}
		},
	}
}

func TestOnlyItsOwnersLatestWritesChangeASandbox(t *testing.T) {
	s, names := connect(t, storetest.Postgres(t)), 0
	rapid.Check(t, func(t *rapid.T) {
		o := &ownership{s: s, names: &names}
		o.workers = []*tenant{o.enrol(t), o.enrol(t)}
		o.owner = o.workers[0]
		o.told = Sandbox{ID: o.name(), Team: "a", Epoch: o.owner.Epoch, State: Running}
		first, ctx := o.told, t.Context()
		o.owner.row, o.owner.has = first, true
		o.sent = []func() error{func() error { return s.AddToWorker(ctx, first) }}
		must(t, o.sent[0]())
		t.Repeat(o.actions())
	})
}

func enrol(t *testing.T, s *Store, address string) Worker {
	t.Helper()
	w, _, err := s.EnrolWorker(t.Context(), Worker{Name: address, Address: address, Run: "r"})
	must(t, err)
	return w
}

func TestOneOfRacingClaimsWinsAndNoneOutlastsItsWorker(t *testing.T) {
	ctx, s := t.Context(), connect(t, storetest.Postgres(t))
	for round := range 20 {
		id := fmt.Sprint("s", round)
		workers := []Worker{enrol(t, s, id+"a"), enrol(t, s, id+"b")}
		b := add(t, s, id, "a", "", 0)
		b.State = Paused
		must(t, s.SetState(ctx, b))
		outcomes := make(chan error)
		for _, w := range workers {
			go func() { outcomes <- s.Claim(ctx, id, w) }()
		}
		if round%2 == 1 {
			of(s.RetireWorker(ctx, workers[0], 0, "lost")).must(t)
		}
		first, second := <-outcomes, <-outcomes
		row := of(s.Sandbox(ctx, id)).must(t)
		if round%2 == 0 && (first == nil) == (second == nil) || round%2 == 1 && row.Epoch == workers[0].Epoch || row.State != Paused {
			t.Fatalf("the claims gave %v and %v, and left %+v", first, second, row)
		}
	}
}

func TestAWorkerThatHasBeenSeenIsNotRetired(t *testing.T) {
	ctx, s := t.Context(), connect(t, storetest.Postgres(t))
	seen, silent := enrol(t, s, "a"), enrol(t, s, "b")
	of(s.DB().ExecContext(ctx, `UPDATE workers SET seen_at = now() - interval '1 hour'`)).must(t)
	of(s.Workers(ctx, []int64{seen.Epoch})).must(t)
	expectNotFound(t, of(s.RetireWorker(ctx, seen, time.Minute, "lost")).err)
	of(s.RetireWorker(ctx, silent, time.Minute, "lost")).must(t)
	expectNotFound(t, s.AddToWorker(ctx, Sandbox{ID: "late", Epoch: silent.Epoch, State: Running}))
}

func TestUseThatIsSentAgainCountsOnce(t *testing.T) {
	ctx, s := t.Context(), connect(t, storetest.Postgres(t))
	w := enrol(t, s, "a")
	for _, seconds := range []float64{1, 1, 2, 2} {
		must(t, s.AddUseOnce(ctx, w.Epoch, []UseBy{{Team: "a", At: start, Use: Use{CPUSeconds: seconds}}}))
	}
	of(query(ctx, s, scanText, `SELECT cpu_seconds::text FROM usage_hours`)).is(t, []string{"3"})
}

func TestOverdueSandboxesAreFoundWhateverTheirRowsSay(t *testing.T) {
	ctx, s := t.Context(), connect(t, storetest.Postgres(t))
	for id, lifecycle := range map[string]Lifecycle{
		"over": {Retention: time.Minute, HeldBy: "\x00"}, "not yet": {Retention: 2 * time.Hour}, "never": {HeldBy: `"retention":1,"retention"`},
	} {
		b := add(t, s, id, "a", "", 0)
		b.State, b.PausedAt, b.Lifecycle = Paused, time.Now().Add(-time.Hour), lifecycle
		must(t, s.SetState(ctx, b))
	}
	of(s.Overdue(ctx, 9)).is(t, []string{"over"})
}
