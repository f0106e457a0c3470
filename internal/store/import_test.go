package store

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store/storetest"
)

func TestAnImportIsAloneAndWholeBeforeAnyFront(t *testing.T) {
	ctx := t.Context()
	from, err := Open(ctx, filepath.Join(t.TempDir(), "state.db"))
	must(t, err)
	defer from.Close()
	to, err := OpenPostgres(ctx, storetest.Postgres(t))
	must(t, err)
	defer to.Close()
	const many, odd = 2 * batchValues / 20, "NUL \x00, not UTF-8 \xff, " + escapeMark
	for i := range many {
		must(t, from.AddSandbox(ctx, Sandbox{ID: fmt.Sprint("s", i), Team: "default", State: Ended, Notice: odd, StartedAt: time.Now()}))
	}
	must(t, from.AddVolume(ctx, Volume{ID: "v", Team: "default", Private: true}, 1))

	interrupted, err := to.BeginImport(ctx, from)
	must(t, err)
	must(t, interrupted.CopyRecords(ctx, from))
	if _, err := to.BeginImport(ctx, from); !fault.Is(err, fault.Conflict) {
		t.Errorf("a second import gave %v", err)
	}
	interrupted.Close()
	if err := to.OpenToFronts(ctx); !errors.Is(err, errHalfImported) {
		t.Errorf("a front got %v", err)
	}

	must(t, from.DeleteVolume(ctx, "v"))
	again, err := to.BeginImport(ctx, from)
	must(t, err)
	must(t, errors.Join(again.CopyRecords(ctx, from), again.Finish(ctx), to.OpenToFronts(ctx)))
	again.Close()
	sandboxes, _, volumes, err := to.Everything(ctx)
	if err != nil || len(sandboxes) != many || sandboxes[0].Notice != odd || len(volumes) > 0 {
		t.Errorf("there are %d sandboxes and %d volumes: %v", len(sandboxes), len(volumes), err)
	}
	if _, err := to.BeginImport(ctx, from); !errors.Is(err, errImported) {
		t.Errorf("an import after the last gave %v", err)
	}
}

func TestAVolumeIsEitherDeletedOrMounted(t *testing.T) {
	ctx := t.Context()
	s, err := OpenPostgres(ctx, storetest.Postgres(t))
	must(t, err)
	defer s.Close()
	w, _, err := s.EnrolWorker(ctx, Worker{})
	must(t, err)
	for i := range 20 {
		v, deleting := Volume{ID: fmt.Sprint("v", i), Team: "default", Name: fmt.Sprint("v", i)}, make(chan error)
		must(t, s.AddVolume(ctx, v, 100))
		go func() { deleting <- s.RetireVolume(ctx, v) }()
		mounted := s.AddMounting(ctx, Sandbox{ID: v.ID, Team: v.Team, Epoch: w.Epoch, State: Running, Mounts: []Mount{{Volume: v.ID}}})
		deleted := <-deleting
		if mounted == nil && errors.Is(deleted, ErrMounted) || deleted == nil && errors.Is(mounted, ErrVolumeDeleted) {
			continue
		}
		t.Fatalf("mounting gave %v, and deleting %v", mounted, deleted)
	}
}
