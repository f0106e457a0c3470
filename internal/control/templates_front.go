package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"strings"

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

// findSource adds what a name means to a need. One that means nothing is the worker's to refuse.
func (c *Control) findSource(ctx context.Context, by Principal, name string, need *Need) error {
	if builtInNamed(name) != "" {
		return nil
	}
	named, b, err := c.usableBuild(ctx, by, name)
	switch {
	case err != nil && !fault.Is(err, fault.NotFound):
		return err
	case named.ID != "":
		need.Template, need.Version, need.Sources = named.Name, versionOf(b), append(need.Sources, ATemplate+named.ID)
		need.Affinity = named.ID // as its builds have, so that a first sandbox finds the layers
	case strings.ContainsAny(name, "/:@"):
		return c.findImage(ctx, by, name, need)
	}
	return nil
}

func (c *Control) findImage(ctx context.Context, by Principal, name string, need *Need) error {
	ref, err := image.ParseReference(name)
	if err != nil || c.policy().Images.Check(ref, by.IsOperator()) != nil {
		return nil //nolint:nilerr // the worker refuses it, and records that
	}
	if ref.Registry != "" {
		need.Affinity = ref.Registry + "/" + ref.Repository // a prefetch names a tag, and answers with a digest
		return nil
	}
	need.Affinity, need.Sources = ref.Digest, append(need.Sources, AnImage+ref.Digest)
	return c.store.UseImportedImage(ctx, ref.Digest)
}

// SourcesOf returns what a worker must be granted in order to resolve some templates' names.
func (c *Control) SourcesOf(ctx context.Context, by Principal, names ...string) ([]string, error) {
	var need Need
	for _, name := range names {
		if err := c.findSource(ctx, by, name, &need); err != nil {
			return nil, err
		}
	}
	return need.Sources, nil
}

// NeedOfImage is NeedOf for a prefetch.
func (c *Control) NeedOfImage(ctx context.Context, by Principal, reference string) (need Need, err error) {
	err = c.findImage(ctx, by, reference, &need)
	return need, err
}

// NeedOfBuild is NeedOf for a build, which it refuses unless the caller may start it.
func (c *Control) NeedOfBuild(ctx context.Context, by Principal, templateID, id string, spec BuildSpec) (Need, error) {
	_, named, _, err := c.startableBuild(ctx, by, templateID, id)
	if err != nil {
		return Need{}, err
	}
	names := []string{cmp.Or(spec.FromImage, TemplatePrefix+spec.FromTemplate)}
	if spec.Dockerfile != nil {
		names = spec.Dockerfile.Sources()
	}
	var from Need
	for _, text := range names {
		if name, isTemplate := strings.CutPrefix(text, TemplatePrefix); isTemplate {
			err = c.findSource(ctx, by, name, &from)
		} else {
			err = c.findImage(ctx, by, name, &from)
		}
		if err != nil {
			return Need{}, err
		}
	}
	// The worker that built it last has its steps' results.
	return Need{
		Affinity: named.ID, Sources: append(from.Sources, OnesUploads+uploadOwner(by)), Secrets: c.secretsNamed(c.policy().BuildProfile(), asked{}),
	}, nil
}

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

// OfferedUpload is what a token stands for, in a form that passes between processes.
type OfferedUpload struct {
	Token  string `json:"token,omitempty"`
	Caller Caller `json:"caller"`
	Hash   string `json:"hash"`
	// Template is the ID of the one that it was asked for under.
	Template string `json:"template"`
}

// Name returns that of its files in the archive.
func (u OfferedUpload) Name() string { return uploadName(u.Caller.Principal, u.Hash) }

func (c *Control) offerOnFront(ctx context.Context, offer OfferedUpload) (present bool, token string, _ error) {
	encoded, err := json.Marshal(offer)
	if err != nil {
		return false, "", err
	}
	token = rand.Text()
	row := store.Upload{TokenHash: image.Key(token), Owner: uploadOwner(offer.Caller.Principal), Name: strings.TrimPrefix(offer.Name(), UploadPrefix), Offer: encoded}
	if err := c.store.AddUpload(ctx, row, maxUploads); err != nil {
		return false, "", err
	}
	present, err = c.isArchived(ctx, offer.Name())
	return present, token, err
}

// TakeUpload uses up a token on a front.
func (c *Control) TakeUpload(ctx context.Context, token string) (offer OfferedUpload, _ error) {
	encoded, err := c.store.TakeUpload(ctx, image.Key(token), uploadLife)
	if errors.Is(err, store.ErrNotFound) {
		return offer, errNoUpload
	}
	if err == nil {
		err = json.Unmarshal(encoded, &offer)
	}
	if offer.Token = token; err != nil || offer.Caller.Credential == "" {
		return offer, err
	}
	standings, err := c.Standings(ctx, []string{offer.Caller.Credential})
	if err == nil && standings[offer.Caller.Credential].Team == "" {
		err = errNoUpload
	}
	return offer, err
}
