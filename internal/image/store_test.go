package image

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

func newStore(t *testing.T) *Store {
	return &Store{Cache: t.TempDir(), Kept: filepath.Join(t.TempDir(), "layers"), Limits: new(policy.Images).Limits()}
}

func begin(t *testing.T, store *Store) *Session {
	session, err := store.Begin(func(string) {})
	must(t, err)
	t.Cleanup(session.Close)
	return session
}

func layerOf(t *testing.T, text string) []byte {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	must(t, writer.WriteHeader(&tar.Header{Name: "file", Size: int64(len(text))}))
	_, _ = writer.Write([]byte(text))
	must(t, writer.Close())
	return buffer.Bytes()
}

func imageOf(t *testing.T, text string, packing compression.Compression) v1.Image {
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(layerOf(t, text))), nil },
		tarball.WithCompression(packing))
	must(t, err)
	made, err := mutate.AppendLayers(empty.Image, layer)
	must(t, err)
	return made
}

func requireFile(t *testing.T, session *Session, m Manifest, want string) {
	t.Helper()
	tree, err := session.Tree(t.Context(), m.Layers)
	must(t, err)
	if got, _ := tree.ReadFile("/file"); got != want {
		t.Errorf("the file has %q, not %q", got, want)
	}
}

func TestOneLayerIsKeptOnceHoweverItComes(t *testing.T) {
	var downloads, cuts atomic.Int64
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	zstd := imageOf(t, "same", compression.ZStd)
	manifest, err := zstd.Manifest()
	must(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, manifest.Layers[0].Digest.Hex) {
			if cuts.Add(1) == 1 {
				w.Header().Set("Content-Length", fmt.Sprint(manifest.Layers[0].Size))
				_, _ = w.Write([]byte("\x28\xb5\x2f\xfd"))
				return
			}
			downloads.Add(1)
		}
		inner.ServeHTTP(w, r)
	}))
	defer server.Close()
	store, access := newStore(t), Access{Transport: server.Client().Transport}
	tag, err := name.NewTag(server.Listener.Addr().String() + "/app:1")
	must(t, err)
	must(t, remote.Write(tag, zstd, remote.WithTransport(access.Transport)))
	ref, err := ParseReference(tag.String())
	must(t, err)

	var pulls sync.WaitGroup
	for range 5 {
		session := begin(t, store)
		pulls.Go(func() {
			pulled, err := session.Pull(t.Context(), ref, access, false)
			if err == nil {
				_, err = session.Flatten(t.Context(), pulled.Manifest)
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	pulls.Wait()

	dir, gzip := t.TempDir(), imageOf(t, "same", compression.GZip)
	must(t, tarball.WriteToFile(filepath.Join(dir, "saved.tar"), tag, gzip))
	folder, err := layout.Write(filepath.Join(dir, "layout"), empty.Index)
	must(t, err)
	must(t, folder.AppendImage(zstd))
	for _, file := range []string{"saved.tar", "layout"} {
		for _, into := range []*Store{store, newStore(t)} {
			session := begin(t, into)
			digest, err := session.ImportFile(t.Context(), filepath.Join(dir, file), "")
			must(t, err)
			pulled, err := session.Pull(t.Context(), policy.ImageRef{Digest: digest}, Access{}, true)
			must(t, err)
			requireFile(t, session, pulled.Manifest, "same")
		}
	}
	if layers, flat := store.list(layersDir), store.list(imagesDir); downloads.Load() != 1 || len(layers) != 1 || len(flat) != 1 {
		t.Errorf("%d downloads left %v and %v", downloads.Load(), layers, flat)
	}
}

func TestACachedLayerIsNotGivenToARepositoryThatLacksIt(t *testing.T) {
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	private := imageOf(t, "private", compression.GZip)
	manifest, err := private.Manifest()
	must(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v2/other/blobs/"+manifest.Layers[0].Digest.String() {
			http.NotFound(w, r)
			return
		}
		inner.ServeHTTP(w, r)
	}))
	defer server.Close()
	session, access := begin(t, newStore(t)), Access{Transport: server.Client().Transport}
	pull := func(repository string) error {
		tag, err := name.NewTag(server.Listener.Addr().String() + "/" + repository + ":1")
		must(t, err)
		must(t, remote.Write(tag, private, remote.WithTransport(access.Transport)))
		ref, err := ParseReference(tag.String())
		must(t, err)
		_, err = session.Pull(t.Context(), ref, access, true)
		return err
	}
	must(t, pull("owner"))
	if err := pull("other"); !fault.Is(err, fault.NotFound) {
		t.Errorf("it gave %v", err)
	}
}

func TestOneSessionAddsOnlySoManyImages(t *testing.T) {
	store := newStore(t)
	store.Limits.Size = 100
	session := begin(t, store)
	for i := range imagesPerSession + 1 {
		_, err := session.PutLayer("", strings.NewReader(fmt.Sprintf("%100d", i)))
		if fault.Is(err, fault.TooLarge) != (i == imagesPerSession) {
			t.Errorf("layer %d gave %v", i, err)
		}
	}
	if layers := store.list(layersDir); len(layers) != imagesPerSession {
		t.Errorf("it left %v", layers)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestEvictionTakesTheOldestThatNoneIsUsing(t *testing.T) {
	store := newStore(t)
	age := func(path string, hours int) {
		must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Duration(hours)*time.Hour)))
	}
	flats, manifests := map[string]Flat{}, map[string]Manifest{}
	for text, hours := range map[string]int{"running": 9, "asked for again": 8, "oldest": 7, "newer": 6, "fresh": 0} {
		session := begin(t, store)
		layer, err := session.PutLayer("", bytes.NewReader(layerOf(t, text)))
		must(t, err)
		manifests[text] = Manifest{Layers: []Layer{layer}}
		flats[text], err = session.Flatten(t.Context(), manifests[text])
		must(t, err)
		session.Close()
		must(t, os.Remove(store.cachedPath(layer)))
		age(store.path(usedDir, flats[text].Digest), hours)
	}
	running, err := openShared(flats["running"].Path)
	must(t, err)
	defer running.Close()
	_, _ = begin(t, store).Flattened(manifests["asked for again"])
	builtIn, abandoned := store.path(imagesDir, "built-in.erofs"), store.path(tempDir, "abandoned")
	for _, path := range []string{builtIn, abandoned} {
		must(t, os.WriteFile(path, []byte("x"), 0o600))
		age(path, 99)
	}

	for _, step := range []struct {
		room int64
		gone string
	}{{5, ""}, {4, "oldest"}, {0, "oldest newer"}} {
		store.Limits.Cache = policy.Size(step.room * flats["fresh"].Size)
		store.Trim()
		for text, flat := range flats {
			if exists(flat.Path) == strings.Contains(step.gone, text) {
				t.Errorf("with room for %d, %q is kept: %v", step.room, text, exists(flat.Path))
			}
		}
	}
	if !exists(builtIn) || exists(abandoned) {
		t.Errorf("the built-in image is kept: %v, and the abandoned file: %v", exists(builtIn), exists(abandoned))
	}
}

func TestKeptLayersGiveTheSameImageAfterTheCacheIsWiped(t *testing.T) {
	store := newStore(t)
	session := begin(t, store)
	layer, err := session.PutLayer("", bytes.NewReader(layerOf(t, "kept")))
	must(t, err)
	m := Manifest{Layers: []Layer{layer}}
	before, err := session.Flatten(t.Context(), m)
	must(t, err)
	keep := func(room policy.Size) error {
		store.Limits.Templates = room
		return session.Keep(t.Context(), m.Layers, func() ([]Layer, error) { return m.Layers, nil })
	}
	if err := keep(100); !fault.Is(err, fault.NoSpace) {
		t.Errorf("with no room it gave %v", err)
	}
	must(t, keep(policy.MiB))
	must(t, os.RemoveAll(store.Cache))

	if after, err := begin(t, store).Flatten(t.Context(), m); after != before {
		t.Errorf("got %v (%v), not %v", after, err, before)
	}
	must(t, session.Keep(t.Context(), nil, func() ([]Layer, error) { return nil, nil }))
	if begin(t, store).Has(layer) {
		t.Error("a layer that nothing needs is still kept")
	}
}

func TestReferencesAreReadAsDockerReadsThem(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	for text, want := range map[string]string{
		"python": "docker.io/library/python:latest", "index.docker.io/a/b:1": "docker.io/a/b:1", "Reg.Test:5000/app": "reg.test:5000/app:latest",
		"app:1@" + digest: "docker.io/library/app@" + digest, digest: digest, "localhost/app": "localhost/app:latest",
		"": "", "App": "", "reg.test/a/../b": "", "reg.test/a//b": "", "./image.tar": "", "/etc/passwd": "", "sha256:abc": "", "a b": "",
	} {
		if ref, err := ParseReference(text); ref.String() != want || (want == "") != fault.Is(err, fault.Invalid) {
			t.Errorf("%q gave %v (%v)", text, ref, err)
		}
	}
}

func FuzzDocuments(f *testing.F) {
	f.Add([]byte(`{"os":"linux","rootfs":{"diff_ids":["sha256:` + strings.Repeat("a", 64) + `"]},"config":{"Env":["A=b","=c"]}}`))
	f.Add([]byte(`{"manifests":[{"digest":"sha256:` + strings.Repeat("a", 64) + `"}]}`))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		m, err := ParseConfig(encoded)
		_, indexErr := descend(encoded, func(v1.Descriptor) ([]byte, error) { return encoded, nil })
		for _, err := range []error{err, indexErr} {
			if _, known := fault.As(err); err != nil && !known {
				t.Fatalf("%v is no fault", err)
			}
		}
		for _, layer := range m.Layers {
			if !json.Valid(encoded) || filepath.Base(layer.FileName()) != layer.FileName() {
				t.Fatalf("it has the layer %q", layer.Digest)
			}
		}
	})
}

func TestADownloadThatBrokeOffDoesNotCountAgainstTheImage(t *testing.T) {
	store := newStore(t)
	store.Limits.Size = 4 * policy.MiB
	session, b, layer := begin(t, store), store.newBudget(), make([]byte, 3<<20)
	if _, err := session.putLayer("", b, io.MultiReader(bytes.NewReader(layer), iotest.ErrReader(io.ErrUnexpectedEOF))); !fault.Is(err, fault.Invalid) {
		t.Fatalf("the broken download gave %v", err)
	}
	_, err := session.putLayer("", b, bytes.NewReader(layer))
	must(t, err)
	if _, err := session.putLayer("", b, bytes.NewReader(layer[1:])); !fault.Is(err, fault.TooLarge) {
		t.Errorf("a second layer gave %v", err)
	}
}
