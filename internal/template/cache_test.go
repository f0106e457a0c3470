package template

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// erofs returns the bytes of a file that passes for an image and differs with its label.
func erofs(label string) []byte {
	return append(binary.LittleEndian.AppendUint32(make([]byte, erofsMagicOffset), erofsMagic), label...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// quickBuilds stands in for the recipes' scripts, and notes what it was asked to build.
type quickBuilds struct {
	mu    sync.Mutex
	names []string
}

func (b *quickBuilds) run(_ context.Context, j job) error {
	b.mu.Lock()
	b.names = append(b.names, j.recipe.name)
	b.mu.Unlock()
	contents := j.recipe.name
	if j.parentLayer != "" {
		parent, err := os.ReadFile(j.parentLayer)
		if err != nil {
			return err
		}
		contents += " on " + string(parent)
	}
	return errors.Join(
		os.WriteFile(j.layer(), []byte(contents), 0o600),
		os.WriteFile(j.image(), erofs(contents), 0o600))
}

func (b *quickBuilds) expect(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(b.names, want) {
		t.Errorf("built %q, want %q", b.names, want)
	}
}

func newCache(t *testing.T) (*Cache, *quickBuilds) {
	builds := &quickBuilds{}
	return &Cache{Dir: t.TempDir(), run: builds.run}, builds
}

func ensure(t *testing.T, c *Cache, name string) Template {
	t.Helper()
	built, err := c.Ensure(t.Context(), name)
	must(t, err)
	return built
}

func expectImage(t *testing.T, c *Cache, got Image, contents []byte) {
	t.Helper()
	digest := fmt.Sprintf("%x", sha256.Sum256(contents))
	want := Image{Path: filepath.Join(c.Dir, "images", digest+".erofs"), Digest: digest, Size: int64(len(contents))}
	if got != want {
		t.Fatalf("image = %+v, want %+v", got, want)
	}
	data, err := os.ReadFile(got.Path)
	must(t, err)
	info, err := os.Stat(got.Path)
	must(t, err)
	if !bytes.Equal(data, contents) || info.Mode() != 0o444 {
		t.Errorf("the image has mode %v and the right contents: %v", info.Mode(), bytes.Equal(data, contents))
	}
}

func expectEmpty(t *testing.T, pattern string) {
	t.Helper()
	if left, _ := filepath.Glob(pattern); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
}

func TestUnknownNamesAreRefused(t *testing.T) {
	c, builds := newCache(t)
	for _, name := range []string{"", "Base", "../base"} {
		_, _, lookupErr := c.Lookup(name)
		_, ensureErr := c.Ensure(t.Context(), name)
		for _, err := range []error{Check(name), lookupErr, ensureErr} {
			if !errors.Is(err, ErrUnknown) || !strings.Contains(err.Error(), "base, code-interpreter-v1") {
				t.Errorf("%q: got %v, want ErrUnknown and the known names", name, err)
			}
		}
	}
	builds.expect(t)
}

func TestEnsureBuildsOnce(t *testing.T) {
	c, builds := newCache(t)
	var progress strings.Builder
	c.Progress = &progress
	if _, ok, err := c.Lookup(Base); ok || err != nil {
		t.Fatalf("Lookup in an empty cache = %v, %v", ok, err)
	}

	built := ensure(t, c, Base)
	expectImage(t, c, built.Image, erofs("base"))
	if built.Name != Base || built.Env["PATH"] == "" || len(built.Warm) != 0 {
		t.Errorf("template = %+v", built)
	}
	if !strings.Contains(progress.String(), "template base: built in") {
		t.Errorf("progress = %q", &progress)
	}

	progress.Reset()
	ensure(t, c, Base)
	found, ok, err := (&Cache{Dir: c.Dir}).Lookup(Base)
	if !ok || err != nil || found.Image != built.Image || progress.Len() > 0 {
		t.Errorf("Lookup = %+v, %v, %v, after progress %q", found, ok, err, &progress)
	}
	builds.expect(t, Base)
	expectEmpty(t, c.path("templates", "work"))
}

func TestInterpreterBuildsOnBase(t *testing.T) {
	for _, order := range [][]string{{Base, CodeInterpreter}, {CodeInterpreter, Base}} {
		c, builds := newCache(t)
		for _, name := range order {
			ensure(t, c, name)
		}
		builds.expect(t, Base, CodeInterpreter)
		built := ensure(t, c, CodeInterpreter)
		expectImage(t, c, built.Image, erofs("code-interpreter-v1 on base"))
		if !slices.Equal(built.Warm, []string{"python"}) {
			t.Errorf("Warm = %q", built.Warm)
		}
	}
}

func TestMissingLayerIsRebuilt(t *testing.T) {
	c, builds := newCache(t)
	ensure(t, c, Base)
	must(t, os.RemoveAll(c.path("layers")))
	ensure(t, c, CodeInterpreter)
	builds.expect(t, Base, Base, CodeInterpreter)
}

func TestDamageLeadsToARebuild(t *testing.T) {
	for name, damage := range map[string]func(record, image string) error{
		"image removed": func(_, image string) error { return os.Remove(image) },
		"image cut short": func(_, image string) error {
			return errors.Join(os.Chmod(image, 0o644), os.Truncate(image, 10))
		},
		"record is not JSON": func(record, _ string) error { return os.WriteFile(record, []byte("{"), 0o644) },
		"record of another version": func(record, _ string) error {
			data, err := os.ReadFile(record)
			data = bytes.Replace(data, []byte(`"version":1`), []byte(`"version":2`), 1)
			return errors.Join(err, os.WriteFile(record, data, 0o644))
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, builds := newCache(t)
			image := ensure(t, c, Base).Image
			key, err := baseRecipe.key(recipeFiles)
			must(t, err)
			must(t, damage(c.path("templates", key+".json"), image.Path))
			expectImage(t, c, ensure(t, c, Base).Image, erofs("base"))
			builds.expect(t, Base, Base)
		})
	}
}

func TestFailedBuildLeavesNothing(t *testing.T) {
	c, builds := newCache(t)
	broken := errors.New("the mirror is down")
	c.run = func(ctx context.Context, j job) error { return errors.Join(builds.run(ctx, j), broken) }
	if _, err := c.Ensure(t.Context(), CodeInterpreter); !errors.Is(err, broken) {
		t.Fatalf("Ensure = %v, want the build's error", err)
	}
	for _, pattern := range []string{"images/*", "layers/*", "templates/*.json", "templates/work"} {
		expectEmpty(t, c.path(pattern))
	}
	c.run = builds.run
	ensure(t, c, Base)
}

func TestFilesOfAKilledBuildAreRemoved(t *testing.T) {
	c, builds := newCache(t)
	must(t, os.MkdirAll(c.path("templates", "work", "root", "usr"), 0o755))
	c.run = func(ctx context.Context, j job) error {
		expectEmpty(t, filepath.Join(j.work, "*"))
		return builds.run(ctx, j)
	}
	ensure(t, c, Base)
}

func TestCachesOnOneDirectoryShareABuild(t *testing.T) {
	first, builds := newCache(t)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			c := &Cache{Dir: first.Dir, run: builds.run}
			if _, err := c.Ensure(t.Context(), CodeInterpreter); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	builds.expect(t, Base, CodeInterpreter)
}

func TestABuildHoldsUpOnlyOtherBuilds(t *testing.T) {
	c, builds := newCache(t)
	ensure(t, c, Base)
	unlock, err := c.lock(t.Context(), CodeInterpreter)
	must(t, err)
	defer unlock()

	ensure(t, c, Base)

	var progress strings.Builder
	c.Progress = &progress
	ctx, cancel := context.WithTimeout(t.Context(), lockRetry/2)
	defer cancel()
	if _, err := c.Ensure(ctx, CodeInterpreter); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Ensure = %v, want the context's error", err)
	}
	if !strings.Contains(progress.String(), "waiting for another build") {
		t.Errorf("progress = %q", &progress)
	}
	builds.expect(t, Base)
}

func BenchmarkLookup(b *testing.B) {
	c := &Cache{Dir: b.TempDir(), run: (&quickBuilds{}).run}
	for b.Loop() {
		if _, err := c.Ensure(b.Context(), CodeInterpreter); err != nil {
			b.Fatal(err)
		}
	}
}
