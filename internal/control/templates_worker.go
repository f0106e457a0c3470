package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/build"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// BuildRecords is the part of the store that using and building a template take.
type BuildRecords interface {
	Template(ctx context.Context, team, idOrName string) (store.Template, error)
	TaggedBuild(ctx context.Context, template, tag string) (store.Build, error)
	Build(ctx context.Context, template, id string) (store.Build, error)
	StartBuild(ctx context.Context, b store.Build) error
	FailBuild(ctx context.Context, id, step, reason string) error
	FinishBuild(ctx context.Context, b store.Build) error
}

// TemplateFronts are a worker's way to templates.
type TemplateFronts interface {
	BuildRecords
	// ReportBuild returns false if the build is no longer wanted.
	ReportBuild(ctx context.Context, report BuildReport) (wanted bool, _ error)
	ImportedImage(ctx context.Context, reference string) (config []byte, _ error)
}

func (c *Control) buildRecords(own *store.Store) BuildRecords {
	if c.isWorker() {
		return c.worker.Fronts
	}
	return own
}

// receiveLayers fetches from a name in the archive those that a worker lacks. Elsewhere it does nothing.
func (c *Control) receiveLayers(ctx context.Context, session *image.Session, name string, layers ...image.Layer) error {
	if !c.isWorker() || session.Has(layers...) {
		return nil
	}
	from := c.templates.archive
	set, err := from.Lookup(ctx, name)
	for i := 0; i < len(layers) && err == nil; i++ {
		file, _ := set.File(layers[i].FileName()) // none is an empty one, which fails its check
		if limit := session.Limits.Size; file.Size() > int64(limit) {
			return fault.New(fault.TooLarge, "it is larger than %v, the limit of images.max_size in the policy", limit)
		}
		err = session.Receive(ctx, layers[i], func(path string, check func(*os.File) error) error {
			return from.Download(ctx, name, file, path, check)
		})
	}
	return err
}

// sendLayers has a name in the archive hold some layers of a worker's. Elsewhere it does nothing.
func (c *Control) sendLayers(ctx context.Context, session *image.Session, name string, layers ...image.Layer) error {
	if !c.isWorker() {
		return nil
	}
	return putLayers(ctx, c.templates.archive, name, layers, session.PathOf)
}

func putLayers(ctx context.Context, to *archive.Client, name string, layers []image.Layer, pathOf func(image.Layer) (string, error)) error {
	var sources []archive.Source
	for _, layer := range layers {
		path, err := pathOf(layer)
		if err != nil {
			return err
		}
		if source := (archive.Source{Name: layer.FileName(), Path: path}); !slices.Contains(sources, source) {
			sources = append(sources, source)
		}
	}
	return to.Put(ctx, name, layers, sources...)
}

// receiveUpload always asks the archive, since the files of a hash may have been sent again, to another worker.
func (c *Control) receiveUpload(ctx context.Context, session *image.Session, by Principal, hash string) (image.Layer, error) {
	name := uploadName(by, hash)
	set, err := c.templates.archive.Lookup(ctx, name)
	var layers []image.Layer
	if fault.Is(err, fault.NotFound) || err == nil && (json.Unmarshal(set.About, &layers) != nil || len(layers) != 1) {
		return image.Layer{}, errNotUploaded
	}
	if err != nil {
		return image.Layer{}, err
	}
	return layers[0], c.receiveLayers(ctx, session, name, layers...)
}

// ExpectUpload has a worker take one upload with a token that a front has been shown.
func (c *Control) ExpectUpload(offer OfferedUpload) error {
	by, err := c.Accept(offer.Caller)
	if err != nil {
		return errNoUpload
	}
	c.templates.expect(offer.Token, upload{by, offer.Hash, time.Now().Add(time.Minute)})
	return nil
}

// pullAnywhere is session.Pull, which also finds an image that was imported through another worker.
func (c *Control) pullAnywhere(ctx context.Context, session *image.Session, ref policy.ImageRef, access image.Access, withLayers bool) (image.Pulled, error) {
	pulled, absent := session.Pull(ctx, ref, access, withLayers)
	if !c.isWorker() || ref.Registry != "" || !fault.Is(absent, fault.NotFound) {
		return pulled, absent
	}
	config, err := c.worker.Fronts.ImportedImage(ctx, ref.Digest)
	var missing []image.Layer
	if err == nil {
		_, missing, err = session.Import(config)
	}
	for i := 0; i < len(missing) && err == nil; i++ {
		err = c.receiveLayers(ctx, session, LayerPrefix+missing[i].Digest, missing[i])
	}
	switch {
	case errors.Is(err, store.ErrNotFound) || fault.Is(err, fault.NotFound):
		return pulled, absent
	case err != nil:
		return pulled, err
	}
	return session.Pull(ctx, ref, access, withLayers)
}

// finishOnWorker stores a build's layers and its log, and only then has it reported ready.
func (r *buildRun) finishOnWorker(ctx context.Context, layers []image.Layer) error {
	if err := r.control.sendLayers(ctx, r.session, BuildPrefix+r.record.ID, layers...); err != nil {
		return fmt.Errorf("storing its layers: %w", err)
	}
	for {
		err := r.reporter.send(ctx)
		if err == nil {
			err = r.control.worker.Fronts.FinishBuild(ctx, r.record)
		}
		if !fault.Is(err, fault.Unavailable) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(time.Second):
		}
	}
}

// failOnWorker goes on trying through an outage, since no front gives up a build whose worker lives.
func (r *buildRun) failOnWorker(step, reason string) {
	fail := func(ctx context.Context) error {
		if err := r.reporter.send(ctx); fault.Is(err, fault.Unavailable) {
			return err
		}
		return r.control.worker.Fronts.FailBuild(ctx, r.record.ID, step, reason)
	}
	r.control.settleLater(BuildPrefix+r.record.ID, fail(context.Background()), fail)
}

// withdrawStart fails a build whose start a front may have recorded, unless it has been started again since.
func (c *Control) withdrawStart(id string, failure error) {
	c.settleLater(BuildPrefix+id, failure, func(ctx context.Context) error {
		c.templates.mu.Lock()
		_, again := c.templates.running[id]
		c.templates.mu.Unlock()
		if again {
			return nil
		}
		return c.worker.Fronts.FailBuild(ctx, id, build.StepBase, outcomeOf(failure))
	})
}

// cutBuildsAt stops the builds that outlast a worker's drain, before their sandboxes are taken from them.
func (c *Control) cutBuildsAt(deadline time.Time) {
	time.AfterFunc(time.Until(deadline), func() {
		c.templates.mu.Lock()
		defer c.templates.mu.Unlock()
		for _, stop := range c.templates.running {
			stop(fault.New(fault.Unavailable, "the build's worker was shut down before it had finished: build again"))
		}
	})
}
