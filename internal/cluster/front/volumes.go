package front

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// A front keeps volumes' records, and has any worker that shares their folder see to their files.

const markPatience = time.Minute

func (f *Front) answerVolumes() {
	answer(f, link.ShareVolumes, func(ctx context.Context, w *Worker, _ link.None) (sharing link.Sharing, err error) {
		// First, so that of two who join at once, one sees the other.
		if sharing.Volumes, err = f.Store.ShareVolumes(ctx, w.Epoch); err != nil {
			return sharing, asRetired(err)
		}
		sharers, err := f.Store.VolumeSharers(ctx)
		sharing.Workers = map[string]string{}
		for _, other := range sharers {
			sharing.Workers[other.Run] = other.Name
		}
		return sharing, err
	})
	forTeam(f, link.Volume, teamOfName, func(ctx context.Context, in link.Named) (store.Volume, error) {
		return f.Store.Volume(ctx, in.Team, in.Name)
	})
	// An ID cannot be guessed, and whoever has the folder has all of them, with their files.
	link.VolumeByID.Handle(f.calls, f.Store.VolumeByID)

	f.every(time.Minute, "removing the files of deleted volumes", func(ctx context.Context) error {
		ids, err := f.Store.DeletedVolumes(ctx)
		for _, id := range ids {
			err = errors.Join(err, f.DestroyVolume(ctx, id))
		}
		return err
	})
}

// keeperOf chooses the same worker for a volume as long as it can, since that has its files cached.
func (f *Front) keeperOf(id string) (keeper *Worker, _ error) {
	refusal, highest := errNoWorker, uint64(0)
	for _, w := range f.Workers() {
		sum := fnv.New64a()
		fmt.Fprint(sum, w.Run, id)
		switch _, err := w.bid(want{Need: control.Need{Volumes: true}}); {
		case errors.Is(err, control.ErrNoVolumes):
			refusal = err
		case err == nil && sum.Sum64() >= highest:
			keeper, highest = w, sum.Sum64()
		}
	}
	if keeper == nil {
		return nil, refusal
	}
	return keeper, nil
}

// askKeeper tries another worker if one does not answer, so the call must be safe to repeat.
func askKeeper[In, Out any](ctx context.Context, f *Front, id string, call link.Call[In, Out], in In) (out Out, err error) {
	for range 3 {
		var w *Worker
		if w, err = f.keeperOf(id); err != nil {
			return out, err
		}
		if out, err = call.Do(ctx, w, in); !errors.Is(err, errSilent) || ctx.Err() != nil {
			return out, err
		}
		w.shun()
	}
	return out, errNoWorker
}

// MakeVolume implements control.VolumeFolders.
func (f *Front) MakeVolume(ctx context.Context, v store.Volume) error {
	_, err := askKeeper(ctx, f, v.ID, link.MakeVolume, v)
	return err
}

// MeasureVolume implements control.VolumeFolders.
func (f *Front) MeasureVolume(ctx context.Context, id string) (policy.Quota, error) {
	return askKeeper(ctx, f, id, link.MeasureVolume, id)
}

// LimitVolume implements control.VolumeFolders.
func (f *Front) LimitVolume(ctx context.Context, v store.Volume) error {
	_, err := askKeeper(ctx, f, v.ID, link.LimitVolume, v.ID)
	return err
}

// DestroyVolume implements control.VolumeFolders.
func (f *Front) DestroyVolume(ctx context.Context, id string) error {
	if _, err := askKeeper(ctx, f, id, link.DestroyVolume, id); err != nil {
		return err
	}
	return f.Store.ForgetDeletedVolume(ctx, id)
}

// MarkVolume implements control.VolumeFolders. It tells every worker, since a sandbox that is starting has no row.
func (f *Front) MarkVolume(ctx context.Context, v store.Volume) error {
	ctx, cancel := context.WithTimeout(ctx, markPatience)
	defer cancel()
	if err := errors.Join(f.adoptUsersOf(ctx, v), f.tellSharers(ctx, v)); err != nil {
		f.Log.Warn("a volume has become private, and not all of its sandboxes are marked", "volume", v.ID, "error", err)
		return fault.New(fault.Unavailable, "the volume is private now, but a worker could not mark the sandboxes that have it mounted already: call again")
	}
	return nil
}

// adoptUsersOf finds workers for those that are in storage, since a worker marks only what it has.
func (f *Front) adoptUsersOf(ctx context.Context, v store.Volume) error {
	live, err := f.Store.LiveSandboxes(ctx, v.Team)
	var work errgroup.Group
	work.SetLimit(parallelAdoptions)
	for _, record := range live {
		mounts := slices.ContainsFunc(record.Mounts, func(m store.Mount) bool { return m.Volume == v.ID })
		if mounts && record.State == store.Paused && record.Marks.Private == "" {
			work.Go(func() error { return f.adopt(ctx, visit{sandbox: record.ID, anyWorker: true}) })
		}
	}
	return errors.Join(err, work.Wait())
}

func (f *Front) tellSharers(ctx context.Context, v store.Volume) error {
	sharers, err := f.Store.VolumeSharers(ctx)
	var work errgroup.Group
	for _, row := range sharers {
		work.Go(func() error {
			w, err := f.worker(ctx, row.Epoch)
			if err == nil {
				err = link.MarkVolume.Send(ctx, w, v)
			}
			if errors.Is(err, store.ErrNotFound) || errors.Is(err, control.ErrElsewhere) { // it has been retired, or has yet to start
				return nil
			}
			return err
		})
	}
	return errors.Join(err, work.Wait())
}

func (rt *router) addVolumeRoutes() {
	for _, path := range []string{"/volumes", "/volumes/{id}", admin.Prefix + "/volumes", admin.Prefix + "/volumes/{id}"} {
		rt.mux.HandleFunc(path, rt.volumeRecords)
	}
	rt.mux.HandleFunc("/volumecontent/{id}/{kind}", rt.volumeContent)
}

func (rt *router) volumeRecords(out http.ResponseWriter, r *http.Request) {
	if _, err := rt.keeperOf(""); !errors.Is(err, control.ErrNoVolumes) {
		rt.Local.ServeHTTP(out, r)
		return
	}
	rt.keyed(func(out http.ResponseWriter, r *http.Request, _ control.Principal) {
		rt.Errors.WriteError(out, r, control.ErrNoVolumes)
	})(out, r)
}

func (rt *router) volumeContent(out http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	team, token, err := rt.control.PassToVolume(r.Context(), id, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	if err != nil {
		rt.Errors.WriteError(out, r, err)
		return
	}
	r.Header.Set("Authorization", "Bearer "+token)
	l := &relay{front: rt.Front, hop: link.Hop{Door: rt.Door}, choose: func(context.Context) (*Worker, error) { return rt.keeperOf(id) }}
	l.granting(team, nil)
	rt.pass(out, r, l)
}
