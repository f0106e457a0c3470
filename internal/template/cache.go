package template

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

const lockRetry = 100 * time.Millisecond

// Cache holds built templates and imported images. It is safe for concurrent use, also by several
// processes.
type Cache struct {
	Dir      string
	Progress io.Writer // gets a line for each step of a build; may be nil
	// Chosen, if set, says which image each template has, and then none is built.
	Chosen func(name string) Image

	// run carries out a build. Nil means runRecipe.
	run func(context.Context, job) error
}

// Lookup returns a template if it is already built. It takes no lock and reads only a small record.
func (c *Cache) Lookup(name string) (Template, bool, error) {
	r, err := findRecipe(name)
	if err != nil {
		return Template{}, false, err
	}
	if c.Chosen != nil {
		return r.template(c.Chosen(name)), true, nil
	}
	key, err := r.key(recipeFiles)
	if err != nil {
		return Template{}, false, err
	}
	image, ok, err := c.recall(c.path("templates", key+".json"), fileStamp{})
	if !ok {
		return Template{}, false, err
	}
	return r.template(image), true, nil
}

// Ensure returns a template, and builds it first if need be, which takes minutes and needs the
// package mirrors. A build that fails or is interrupted records nothing.
func (c *Cache) Ensure(ctx context.Context, name string) (Template, error) {
	if t, ok, err := c.Lookup(name); ok || err != nil {
		return t, err
	}
	unlock, err := c.lock(ctx, name)
	if err != nil {
		return Template{}, err
	}
	defer unlock()
	// The process that held the lock may have built it.
	if t, ok, err := c.Lookup(name); ok || err != nil {
		return t, err
	}
	r, err := findRecipe(name)
	if err != nil {
		return Template{}, err
	}
	image, err := c.build(ctx, r)
	if err != nil {
		return Template{}, fmt.Errorf("build template %s: %w", name, err)
	}
	return r.template(image), nil
}

// lock takes the cache's one build lock, which also guards the work directory.
func (c *Cache) lock(ctx context.Context, name string) (unlock func(), err error) {
	if err := c.makeDirs("images", "templates", "layers", "logs"); err != nil {
		return nil, err
	}
	lock := flock.New(c.path("templates", "build.lock"))
	held, err := lock.TryLock()
	if err == nil && !held {
		c.report(name, "waiting for another build to finish")
		_, err = lock.TryLockContext(ctx, lockRetry)
	}
	if err != nil {
		return nil, fmt.Errorf("lock the template cache: %w", err)
	}
	return func() { lock.Close() }, nil
}

// build builds r, after its parent if need be. The caller holds the lock.
func (c *Cache) build(ctx context.Context, r *recipe) (Image, error) {
	key, err := r.key(recipeFiles)
	if err != nil {
		return Image{}, err
	}
	j := job{
		recipe: r,
		work:   c.path("templates", "work"),
		log:    c.path("logs", r.name+".log"),
		step:   func(text string) { c.report(r.name, text) },
	}
	if r.parent != nil {
		if j.parentLayer, err = c.ensureLayer(ctx, r.parent); err != nil {
			return Image{}, err
		}
	}

	started := time.Now()
	j.step("building; this is done once and takes a few minutes")
	// A build that was killed could not remove its files.
	if err := removeWork(j.work); err != nil {
		return Image{}, err
	}
	image, err := c.produce(ctx, j, key)
	if err := errors.Join(err, removeWork(j.work)); err != nil {
		return Image{}, err
	}
	j.step(fmt.Sprintf("built in %s (%d MiB)", time.Since(started).Round(time.Second), image.Size>>20))
	return image, nil
}

// produce runs a job and moves its results into the cache, the record last.
func (c *Cache) produce(ctx context.Context, j job, key string) (Image, error) {
	// Closed to other users, because the tree holds set-user-ID programs and the host's settings.
	if err := os.Mkdir(j.work, 0o700); err != nil {
		return Image{}, err
	}
	run := c.run
	if run == nil {
		run = runRecipe
	}
	if err := run(ctx, j); err != nil {
		return Image{}, err
	}
	if j.recipe.isParent() {
		if err := syncAndRename(j.layer(), c.layerPath(key)); err != nil {
			return Image{}, err
		}
	}
	image, err := c.adopt(j.image())
	if err != nil {
		return Image{}, err
	}
	return image, remember(c.path("templates", key+".json"), image, fileStamp{})
}

// ensureLayer returns the tar file of r's root, and builds r if there is none.
func (c *Cache) ensureLayer(ctx context.Context, r *recipe) (string, error) {
	key, err := r.key(recipeFiles)
	if err != nil {
		return "", err
	}
	layer := c.layerPath(key)
	if _, err := os.Stat(layer); err == nil {
		return layer, nil
	}
	if _, err := c.build(ctx, r); err != nil {
		return "", fmt.Errorf("build template %s first: %w", r.name, err)
	}
	return layer, nil
}

func (c *Cache) layerPath(key string) string { return c.path("layers", key+".tar") }

// path returns an absolute path below the cache, since other programs get it from other directories.
func (c *Cache) path(elem ...string) string {
	path := filepath.Join(c.Dir, filepath.Join(elem...))
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}

func (c *Cache) makeDirs(names ...string) error {
	for _, name := range names {
		if err := os.MkdirAll(c.path(name), 0o755); err != nil {
			return fmt.Errorf("create the template cache: %w", err)
		}
	}
	return nil
}

func (c *Cache) report(name, text string) {
	if c.Progress != nil {
		fmt.Fprintf(c.Progress, "template %s: %s\n", name, text)
	}
}
