package control

import (
	"errors"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func TestNothingStartsOnAWorkerWhoseDrainWaitsNoLonger(t *testing.T) {
	c := &Control{worker: new(asWorker)}
	if c.worker.drainEnds.Store(new(time.Now().Add(time.Hour))); c.worker.isPastDrain() {
		t.Error("a create that got in before the drain may not finish")
	}
	c.worker.drainEnds.Store(new(time.Now().Add(-time.Second)))
	if started, err := c.start(t.Context(), new(entry), CreateRequest{}, origin{}); started || !errors.Is(err, errDrained) {
		t.Errorf("got %v, %v", started, err)
	}
}

func TestAStartThatLosesAVolumeSaysSo(t *testing.T) {
	ctx, c, failure := t.Context(), withTeam(t, store.Team{Name: "data"}), errors.New("no such folder")
	testmain.Must(t, c.store.AddVolume(ctx, store.Volume{ID: "vol_1", Team: "data", Name: "kept"}, 1))
	kept := MountRequest{Name: "kept" + readOnlySuffix}
	if err := c.explainLostVolume(ctx, "data", []MountRequest{kept}, failure); !errors.Is(err, failure) {
		t.Errorf("with all its volumes it gave %v", err)
	}
	if err := c.explainLostVolume(ctx, "data", []MountRequest{kept, {Name: "deleted"}}, failure); !fault.Is(err, fault.Conflict) {
		t.Errorf("without one it gave %v", err)
	}
}
