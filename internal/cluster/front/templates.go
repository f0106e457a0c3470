package front

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// toWrite is followed by a name in the archive.
const toWrite = "write "

// answerTemplates lets a worker read the templates and images that it has been granted, and run the builds that were placed on it.
func (f *Front) answerTemplates() {
	f.shelveTemplates()
	f.every(time.Second, "failing the builds of workers that have gone", f.control.FailOrphanedBuilds)
	f.every(10*time.Minute, "forgetting old uploads and images", f.Store.ForgetSources)

	// Only that there is one, which a worker also needs to know of a snapshot's name.
	answer(f, link.Template, func(ctx context.Context, w *Worker, in link.Named) (store.Template, error) {
		found, err := f.Store.Template(ctx, in.Team, in.Name)
		if err != nil || found.Public {
			return found, err
		}
		serves, err := w.has(ctx, in.Team) // any caller can have it ask about another team
		if err == nil && !serves {
			err = store.ErrNotFound
		}
		return found, err
	})
	answer(f, link.TaggedBuild, func(ctx context.Context, w *Worker, in link.Tagged) (store.Build, error) {
		if err := f.mayStartFrom(ctx, w, control.ATemplate+in.Template); err != nil {
			return store.Build{}, err
		}
		return f.Store.TaggedBuild(ctx, in.Template, in.Tag)
	})
	answer(f, link.ImportedImage, func(ctx context.Context, w *Worker, reference string) ([]byte, error) {
		if err := f.mayStartFrom(ctx, w, control.AnImage+reference); err != nil {
			return nil, err
		}
		return f.Store.ImportedImage(ctx, reference)
	})

	answer(f, link.Build, func(ctx context.Context, w *Worker, id string) (store.Build, error) {
		b, _, err := f.Store.PlacedBuild(ctx, id, w.Epoch)
		b.Result = "" // it may have been built long ago
		return b, err
	})
	obey(f, link.StartBuild, func(ctx context.Context, w *Worker, id string) error {
		b, _, err := f.Store.PlacedBuild(ctx, id, w.Epoch)
		if err != nil {
			return err
		}
		return f.Store.StartPlacedBuild(ctx, b, w.Epoch)
	})
	answer(f, link.ReportBuild, f.reportBuild)
	obey(f, link.FailBuild, func(ctx context.Context, w *Worker, end link.BuildEnd) error {
		if _, _, err := f.Store.PlacedBuild(ctx, end.Build, w.Epoch); err != nil {
			return err
		}
		return f.Store.FailBuild(ctx, end.Build, fmt.Sprintf("%.64s", end.Step), fmt.Sprintf("%.16384s", end.Reason))
	})
	obey(f, link.FinishBuild, func(ctx context.Context, w *Worker, end link.BuildEnd) error {
		b, placed, err := f.Store.PlacedBuild(ctx, end.Build, w.Epoch)
		if err != nil || b.Status == store.BuildReady { // this is a repeat
			return err
		}
		b.Result, b.Size = end.Result, end.Size
		return f.control.FinishPlacedBuild(ctx, b, placed)
	})
}

// mayStartFrom fails unless one of some things was granted. A public template is granted for the team that uses it.
func (f *Front) mayStartFrom(ctx context.Context, w *Worker, things ...string) error {
	err := f.Store.CheckGranted(ctx, w.Epoch, things...)
	if errors.Is(err, store.ErrNotFound) {
		f.Log.Warn("a worker asked for what it has not been given", "worker", w.Name, "things", things)
		return fault.New(fault.Forbidden, "the worker has not been given that template or image: if it has only just been made, call again; "+
			"in a cluster a Dockerfile must name it outright or by an ARG")
	}
	return err
}

func (f *Front) reportBuild(ctx context.Context, w *Worker, report control.BuildReport) (wanted bool, _ error) {
	b, placed, err := f.Store.PlacedBuild(ctx, report.Build, w.Epoch)
	if errors.Is(err, store.ErrNotFound) || err == nil && b.Status != store.BuildRunning {
		return b.Status == store.BuildReady, nil
	}
	if err == nil {
		err = w.Grant(ctx, b.Team, forStart, placed.Things...)
	}
	if err == nil {
		err = f.control.AppendBuildLog(ctx, report)
	}
	return !placed.Cancelled, err
}

func (f *Front) shelveTemplates() {
	ifGranted := func(prefix string) func(context.Context, *sql.Tx, *Worker, string) error {
		return func(ctx context.Context, tx *sql.Tx, w *Worker, id string) error {
			return store.CheckGrantedIn(ctx, tx, w.Epoch, toWrite+prefix+id)
		}
	}
	f.shelves[control.BuildPrefix] = shelf{
		mayRead: func(ctx context.Context, w *Worker, id string) error {
			templates, err := f.Store.TemplatesOfBuilds(ctx, []string{id})
			if err != nil {
				return err
			}
			if templates[id] == "" {
				return fault.New(fault.NotFound, "it has just been deleted, or replaced by a newer build")
			}
			return f.mayStartFrom(ctx, w, control.ATemplate+templates[id])
		},
		mayWrite: func(ctx context.Context, tx *sql.Tx, w *Worker, id string) error {
			return store.LockBuilding(ctx, tx, id, w.Epoch)
		},
		wanted: func(ctx context.Context, ids []string) ([]string, error) {
			templates, err := f.Store.TemplatesOfBuilds(ctx, ids)
			return slices.Collect(maps.Keys(templates)), err
		},
	}
	f.shelves[control.UploadPrefix] = shelf{
		mayRead: func(ctx context.Context, w *Worker, id string) error {
			owner, _, _ := strings.Cut(id, "/")
			return f.mayStartFrom(ctx, w, control.OnesUploads+owner)
		},
		mayWrite: ifGranted(control.UploadPrefix),
		wanted:   f.Store.OfferedUploads,
	}
	f.shelves[control.LayerPrefix] = shelf{
		mayRead: func(ctx context.Context, w *Worker, digest string) error {
			references, err := f.Store.ImagesWithLayer(ctx, digest)
			if err != nil {
				return err
			}
			return f.mayStartFrom(ctx, w, named(control.AnImage, references)...)
		},
		mayWrite: ifGranted(control.LayerPrefix),
		wanted:   f.Store.ImportedLayers,
	}
}
