package front

import (
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/store/storetest"
)

// fallSilent makes it so long since any front heard from a worker.
func (f *fixture) fallSilent(w *standIn) {
	f.text(`UPDATE workers SET seen_at = now() - interval '1 minute' RETURNING name`)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unreported, w.alive = false, time.Now().Add(-time.Minute)
}

// beSteady makes it so long that the front has been reading the database.
func (f *fixture) beSteady() {
	f.roster.mu.Lock()
	defer f.roster.mu.Unlock()
	f.roster.steadySince, f.roster.read = time.Now().Add(-time.Minute), time.Now()
}

func (f *fixture) expectKept(w *standIn, when string) {
	f.t.Helper()
	must(f.t, f.keepRoster(f.t.Context()))
	if _, err := f.Store.Worker(f.t.Context(), w.Epoch); err != nil {
		f.t.Fatalf("it was given up %s: %v", when, err)
	}
}

func (f *fixture) expectGivenUp() {
	f.t.Helper()
	if row := f.row("running"); row.State != store.Ended || row.Cause != string(node.WorkerLost) {
		f.t.Errorf("the one that ran is %+v", row)
	}
	if row := f.row("paused"); row.State != store.Paused || row.Epoch > 0 {
		f.t.Errorf("the one that was paused is %+v", row)
	}
}

func TestOnlySilenceThatAFrontCouldHaveHeardRetiresAWorker(t *testing.T) {
	f := newFixture(t)
	w := f.join()
	w.add("running", store.Running)
	w.add("paused", store.Paused)

	f.fallSilent(w)
	f.expectKept(w, "by a front that had just started")

	f.beSteady()
	start := storetest.Stop(t)
	if f.keepRoster(t.Context()) == nil {
		t.Error("the outage went unseen")
	}
	start()
	f.expectKept(w, "after an outage of the database")

	f.beSteady()
	f.roster.read = time.Now().Add(-time.Minute)
	f.expectKept(w, "by a front that had been frozen")

	f.beSteady()
	w.poll()
	f.expectKept(w, "though it answered")
	f.text(`UPDATE workers SET seen_at = now() - interval '1 minute' RETURNING name`)
	f.expectKept(w, "when the database's clock leapt")

	f.fallSilent(w)
	f.beSteady()
	must(t, f.keepRoster(t.Context()))
	if f.expectGivenUp(); w.lasting.Err() == nil {
		t.Error("requests to it stay open")
	}
}

func TestANewRunAtAnAddressRetiresTheLastAndNotTheOtherWayRound(t *testing.T) {
	f := newFixture(t)
	w := f.join()
	w.add("running", store.Running)
	w.add("paused", store.Paused)
	last := w.Worker
	if w.start(); w.Epoch <= last.Epoch || w.told.Load().Enrolment.Epoch != w.Epoch {
		t.Errorf("its epoch is %d, after %d", w.Epoch, last.Epoch)
	}
	f.expectGivenUp()

	if _, err := f.enrol(t.Context(), address{f.Front, w.at}, last.Worker); err == nil {
		t.Error("a run that had died was enrolled")
	}
	f.expectKept(w, "by a front that had polled the last run")
}
