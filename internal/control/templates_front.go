package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/build"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// What a cluster's archive has of templates.
const (
	// BuildPrefix is followed by a build's ID, and has its layers.
	BuildPrefix = "build-"
	// UploadPrefix is followed by OWNER/KEY, and has the files of a COPY.
	UploadPrefix = "upload-"
	// LayerPrefix is followed by the digest of an imported image's layer.
	LayerPrefix = "layer-"
)

// What a worker can be granted to read. Each is followed by a name: a template's ID, an imported image's reference, an owner.
const (
	ATemplate   = "template "
	AnImage     = "image "
	OnesUploads = "uploads "
)

const (
	logPage       = 1000
	maxLogOfBuild = int64(maxBuildLog) + 1<<20 // the line that passes the limit is kept, and so is the last
)

var errWorkerLost = fault.New(fault.Unavailable, "the worker that was running the build has been lost: build again")

// BuildReport is what a worker says of a build every second, or sooner: the lines of its log from one of a number.
type BuildReport struct {
	Build string            `json:"build"`
	First int               `json:"first"`
	Lines []json.RawMessage `json:"lines,omitempty"`
}

// AppendBuildLog stores a report's lines.
func (c *Control) AppendBuildLog(ctx context.Context, report BuildReport) error {
	if len(report.Lines) == 0 {
		return nil
	}
	lines := make([][]byte, len(report.Lines))
	for i, line := range report.Lines {
		lines[i] = line
	}
	err := c.store.AppendBuildLog(ctx, report.Build, report.First, lines, maxLogOfBuild)
	if errors.Is(err, store.ErrNoRoom) {
		return fault.New(fault.TooLarge, "a build's log has at most %v", maxBuildLog)
	}
	return err
}

func (c *Control) readStoredLog(ctx context.Context, id string, offset int, each func(BuildLine) bool) error {
	for ; ; offset += logPage {
		lines, err := c.store.BuildLog(ctx, id, offset, logPage)
		for _, encoded := range lines {
			var line BuildLine
			if json.Unmarshal(encoded, &line) != nil || !each(line) {
				return nil //nolint:nilerr // as in a file, a log ends where it cannot be read
			}
		}
		if len(lines) < logPage {
			return err
		}
	}
}

// FinishPlacedBuild takes a worker's result, if the archive has all its layers.
func (c *Control) FinishPlacedBuild(ctx context.Context, b store.Build, placed store.Placement) error {
	if placed.Cancelled {
		return errBuildCancelled
	}
	result, err := decodeResult(b.Result)
	if err != nil {
		return err
	}
	set, err := c.templates.catalogue.Lookup(ctx, archive.Lookup{Name: BuildPrefix + b.ID})
	if err != nil {
		return err
	}
	sizes := map[string]int64{}
	for _, layer := range result.Layers {
		file, stored := set.File(layer.FileName())
		if sizes[file.Name] = file.Size(); !stored || layer.Check() != nil {
			return fault.New(fault.Invalid, "the storage lacks the build's layer %.12s", layer.Digest)
		}
	}
	named, err := c.store.Template(ctx, b.Team, b.Template)
	if err != nil {
		return err
	}
	if !placed.ByAdmin { // an admin may have built it meanwhile
		if err := c.checkUnprotected(Principal{Team: b.Team, Name: b.Principal, Role: Agent}, named); err != nil {
			return err
		}
	}
	limit := c.templates.images.Limits.Templates
	if err := c.store.CountLayers(ctx, b.ID, sizes, int64(limit)); errors.Is(err, store.ErrNoRoom) {
		return image.NoRoom(limit)
	} else if err != nil {
		return err
	}
	return c.store.FinishBuild(ctx, b)
}

// FailOrphanedBuilds fails those whose worker has gone.
func (c *Control) FailOrphanedBuilds(ctx context.Context) error {
	failed, err := c.store.FailOrphanedBuilds(ctx, build.StepFinalize, outcomeOf(errWorkerLost))
	for _, b := range failed {
		named, _ := c.store.Template(ctx, b.Team, b.Template) // else its ID must do
		c.note(audit.Event{Action: "template.failed", Team: b.Team, Principal: b.Principal, Details: audit.Details{
			"template": cmp.Or(named.Name, b.Template), "build": b.ID, "reason": b.Reason,
		}})
	}
	return err
}

func (c *Control) isArchived(ctx context.Context, name string) (bool, error) {
	_, err := c.templates.catalogue.About(ctx, name)
	if fault.Is(err, fault.NotFound) {
		return false, nil
	}
	return err == nil, err
}

// importOnFront keeps an image's configuration for the workers.
func (c *Control) importOnFront(ctx context.Context, by Principal, config []byte) (Imported, error) {
	imported := Imported{image.DigestOf(config), []string{}}
	if err := c.record(by.event("image.import", audit.Details{"image": imported.Reference})); err != nil {
		return imported, err
	}
	manifest, err := image.ParseConfig(config)
	if err != nil {
		return imported, image.About("the image", err)
	}
	var digests []string
	for _, layer := range manifest.Layers {
		if !slices.Contains(digests, layer.Digest) {
			digests = append(digests, layer.Digest)
		}
	}
	// First, so that a sweep leaves the layers that it then finds.
	if err := c.store.AddImportedImage(ctx, imported.Reference, config, digests); err != nil {
		return imported, err
	}
	for _, digest := range digests {
		stored, err := c.isArchived(ctx, LayerPrefix+digest)
		if err != nil {
			return imported, err
		}
		if !stored {
			imported.Missing = append(imported.Missing, digest)
		}
	}
	return imported, nil
}
