package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// DefaultTag is that of a template's name that has none.
const DefaultTag = "default"

const resultVersion = 1

var (
	templateName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,127}$`)
	tagName      = regexp.MustCompile(`^[a-z0-9_][a-z0-9._-]{0,127}$`)
)

// templates is what control has for images, named templates and their builds.
type templates struct {
	images   *image.Store
	logDir   string
	progress io.Writer
	builtIn  *template.Cache
	// catalogue is set on a front, and archive on a worker.
	catalogue *archive.Catalogue
	archive   *archive.Client
	// records is the data directory's database, even where sandboxes' records are in memory.
	records func() (*store.Store, error)

	// closing ends the work that outlives its caller.
	closing context.Context
	close   context.CancelFunc
	work    sync.WaitGroup
	fetches singleflight.Group
	// building has a place for each build that may run at once.
	building chan struct{}
	// uploading has such a channel for each team's uploads.
	uploading sync.Map

	mu       sync.Mutex // guards the fields below
	underway int
	running  map[string]context.CancelCauseFunc
	uploads  map[string]upload
}

func templateDirs(dataDir string) (layers, logs string) {
	return filepath.Join(dataDir, "templates", "layers"), filepath.Join(dataDir, "templates", "logs")
}

func (c *Control) openTemplates(config Config) {
	t := &c.templates
	layersDir, logDir := templateDirs(config.DataDir)
	t.images = &image.Store{Cache: config.CacheDir, Kept: layersDir, Limits: c.policy().Images.Limits()}
	t.logDir, t.progress, t.records = logDir, cmp.Or(config.Progress, io.Discard), config.Secrets
	t.builtIn = &template.Cache{Dir: config.CacheDir, Progress: t.progress}
	if t.catalogue = config.Catalogue; config.Node != nil {
		t.builtIn.Chosen, t.archive = config.Node.BuiltIn, config.Node.Archive
	}
	t.closing, t.close = context.WithCancel(context.Background())
	t.building, t.running, t.uploads = make(chan struct{}, parallelBuilds), map[string]context.CancelCauseFunc{}, map[string]upload{}
}

func (c *Control) closeTemplates() {
	c.templates.mu.Lock()
	c.templates.close()
	c.templates.mu.Unlock()
	c.templates.work.Wait()
}

// buildResult is all that a template is, besides its layers' bytes.
type buildResult struct {
	Version int `json:"version"`
	image.Manifest
	Warm  []string `json:"warm,omitempty"`
	Start string   `json:"start,omitempty"`
	Ready string   `json:"ready,omitempty"`
}

func decodeResult(encoded string) (result buildResult, _ error) {
	if err := json.Unmarshal([]byte(encoded), &result); err != nil {
		return result, fmt.Errorf("reading a template's record: %w", err)
	}
	if result.Version != resultVersion {
		return result, fault.New(fault.Unavailable, "a newer Caisson built a template here, in a form that this one cannot read")
	}
	return result, nil
}

func templateOf(name string, flat image.Flat, config image.Config) template.Template {
	return template.Template{
		Name: name, Image: template.Image{Path: flat.Path, Digest: flat.Digest, Size: flat.Size}, Suite: flat.Suite,
		Env: config.Env, User: config.User, Dir: config.Dir,
	}
}

func (r buildResult) template(name string, flat image.Flat, b store.Build) template.Template {
	t := templateOf(name, flat, r.Config)
	t.Warm, t.Start, t.Ready, t.CPUs, t.Memory = r.Warm, r.Start, r.Ready, b.CPUs, b.Memory
	t.Version = versionOf(b)
	return t
}

// versionOf is the same for builds that would share a pool, and tells nothing of one to whoever lacks it.
func versionOf(b store.Build) string { return image.Key(b.Result, b.CPUs, b.Memory)[:16] }

// resolveTemplate returns the template that a caller means by a name, with its image in the
// cache. A built-in one has only its name, and the node builds it.
func (c *Control) resolveTemplate(ctx context.Context, by Principal, name string) (template.Template, error) {
	if builtIn := builtInNamed(name); builtIn != "" {
		return template.Template{Name: builtIn}, nil
	}
	named, b, err := c.usableBuild(ctx, by, name)
	// A bare word is never sent to a registry: it is more likely a slip than an image.
	if named.ID == "" && fault.Is(err, fault.NotFound) && strings.ContainsAny(name, "/:@") {
		return c.imageAsTemplate(ctx, by, name, err)
	}
	if err != nil {
		return template.Template{}, err
	}
	result, err := decodeResult(b.Result)
	if err != nil {
		return template.Template{}, err
	}
	return c.shared(ctx, b.ID, "template "+named.Name, func(ctx context.Context, session *image.Session) (template.Template, error) {
		flat, cached := session.Flattened(result.Manifest)
		var err error
		if !cached {
			if err = c.receiveLayers(ctx, session, BuildPrefix+b.ID, result.Layers...); err == nil {
				flat, err = session.Flatten(ctx, result.Manifest)
			}
		}
		return result.template(named.Name, flat, b), image.About("template "+named.Name, err)
	})
}

// builtInNamed returns the built-in template that a name means, or nothing.
func builtInNamed(name string) string {
	if name = strings.TrimSuffix(name, ":"+DefaultTag); template.Check(name) == nil {
		return name
	}
	return ""
}

// A fullName is [TEAM/]NAME[:TAG], where NAME may be an ID. As on E2B, case does not count.
type fullName struct{ team, name, tag string }

func parseFullName(by Principal, text string) (n fullName, _ error) {
	rest, tag, tagged := strings.Cut(strings.ToLower(strings.TrimSpace(text)), ":")
	n = fullName{by.Team, rest, tag}
	if team, name, qualified := strings.Cut(rest, "/"); qualified {
		n.team, n.name = team, name
	}
	if !templateName.MatchString(n.name) || n.name == "sha256" || tagged && !tagName.MatchString(tag) {
		return n, fault.New(fault.Invalid, "%.200q is not NAME or NAME:TAG, each of up to 128 letters, digits, dots, dashes and underscores", text)
	}
	return n, nil
}

func errNoTemplate(name string) error {
	return fault.New(fault.NotFound, "template %.128q not found: this server has %s, and those that \"caisson template ls\" lists",
		name, strings.Join(template.Names(), " and "))
}

// findTemplate returns one of the caller's team, or a public one of another.
func (c *Control) findTemplate(ctx context.Context, by Principal, text string) (_ *store.Store, _ store.Template, tag string, _ error) {
	name, err := parseFullName(by, text)
	if err != nil {
		return nil, store.Template{}, "", errNoTemplate(text)
	}
	records, err := c.templates.records()
	if err != nil {
		return nil, store.Template{}, "", err
	}
	found, err := c.buildRecords(records).Template(ctx, name.team, name.name)
	if errors.Is(err, store.ErrNotFound) || err == nil && found.Team != by.Team && !found.Public {
		return nil, store.Template{}, "", errNoTemplate(text)
	}
	return records, found, name.tag, err
}

// ownTemplate is findTemplate for what only the template's team may do.
func (c *Control) ownTemplate(ctx context.Context, by Principal, text string) (_ *store.Store, _ store.Template, tag string, _ error) {
	if err := c.require(by, Agent, "managing templates"); err != nil {
		return nil, store.Template{}, "", err
	}
	if builtInNamed(text) != "" {
		return nil, store.Template{}, "", fault.New(fault.Forbidden, "%s is built in, and has no builds or tags to show or change", text)
	}
	records, found, tag, err := c.findTemplate(ctx, by, text)
	if err == nil && found.Team != by.Team {
		err = fault.New(fault.Forbidden, "template %.128q belongs to another team", text)
	}
	return records, found, tag, err
}

// changeableTemplate is ownTemplate for what changes it.
func (c *Control) changeableTemplate(ctx context.Context, by Principal, text string) (_ *store.Store, _ store.Template, tag string, _ error) {
	records, found, tag, err := c.ownTemplate(ctx, by, text)
	if err == nil {
		err = c.checkUnprotected(by, found)
	}
	return records, found, tag, err
}

// checkUnprotected keeps an agent from putting its own code where an admin's is expected.
func (c *Control) checkUnprotected(by Principal, t store.Template) error {
	if !t.Protected {
		return nil
	}
	return c.require(by, Admin, "changing template "+t.Name+", which an admin has built,")
}

// usableBuild returns the build that a name means. The template is set even if it has no such build.
func (c *Control) usableBuild(ctx context.Context, by Principal, text string) (store.Template, store.Build, error) {
	records, found, tag, err := c.findTemplate(ctx, by, text)
	if err != nil {
		return found, store.Build{}, err
	}
	tag = cmp.Or(tag, DefaultTag)
	b, err := c.buildRecords(records).TaggedBuild(ctx, found.ID, tag)
	if errors.Is(err, store.ErrNotFound) {
		err = fault.New(fault.NotFound, "template %q not found: no build of %s that succeeded has the tag %q", text, found.Name, tag)
	}
	return found, b, err
}

// changeTemplates makes a change to the records. The data directory then has the given layers, and
// none that no build needs.
func (c *Control) changeTemplates(ctx context.Context, layers []image.Layer, change func(*store.Store) error) error {
	records, err := c.templates.records()
	if err != nil {
		return err
	}
	if c.isFront() { // its layers are in the archive, which is swept
		return change(records)
	}
	session, err := c.templates.images.Begin(func(string) {})
	if err != nil {
		return err
	}
	defer session.Close()
	return session.Keep(ctx, layers, func() (needed []image.Layer, _ error) {
		if err := change(records); err != nil {
			return nil, err
		}
		all, err := records.BuildResults(context.WithoutCancel(ctx))
		for _, encoded := range all {
			result, err := decodeResult(encoded)
			if err != nil {
				return nil, err
			}
			needed = append(needed, result.Layers...)
		}
		return needed, err
	})
}
