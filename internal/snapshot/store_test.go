package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

type files map[string][]byte

type failer interface {
	Helper()
	Fatal(...any)
}

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func lay(t failer, work string, content files) string {
	dir, err := os.MkdirTemp(work, "")
	check(t, err)
	for name, data := range content {
		check(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}

func keep(t failer, s *Store, work, name, parent string, content files, shared ...Shared) {
	from, _ := s.Open(parent)
	defer from.Release()
	saved, err := s.Write(context.Background(), Contents{Dir: lay(t, work, content), Parent: from, Shared: shared, About: name})
	check(t, err)
	defer saved.Release()
	check(t, s.Keep(name, saved))
}

func read(t failer, s *Store, work, name string) (files, error) {
	saved, err := s.Open(name)
	if err != nil {
		return nil, err
	}
	defer saved.Release()
	dir, content := lay(t, work, nil), files{}
	if err := saved.Unpack(context.Background(), dir, func(string) bool { return true }); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		content[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name()))
	}
	return content, err
}

func expectContent(t failer, s *Store, work, name string, want files) {
	t.Helper()
	if got, err := read(t, s, work, name); err != nil || !maps.EqualFunc(got, want, bytes.Equal) {
		t.Fatal("snapshot", name, "is not as it was written:", err)
	}
}

func stored(s *Store, pattern string) (paths []string, size int64) {
	paths, _ = filepath.Glob(s.path(pattern))
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	return paths, size
}

func newStore(t *testing.T) (_ *Store, work string) {
	s, err := OpenStore(t.TempDir())
	must(t, err)
	t.Cleanup(s.Close)
	return s, t.TempDir()
}

// pages draws a file of few different pages, so that snapshots share many.
func pages(t *rapid.T) (data []byte) {
	for _, seed := range rapid.SliceOfN(rapid.ByteMax(150), 0, 140).Draw(t, "pages") {
		if seed%2 == 0 {
			data = append(data, noise(seed, chunkSize)...)
		} else {
			data = append(data, bytes.Repeat([]byte{seed}, chunkSize)...)
		}
	}
	return data[:len(data)-rapid.IntRange(0, min(len(data), chunkSize)).Draw(t, "cut")]
}

func TestSnapshotsStayWholeWhateverBecomesOfTheirRelatives(t *testing.T) {
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		work := lay(t, base, nil)
		defer os.RemoveAll(work)
		s, err := OpenStore(filepath.Join(work, "store"))
		check(t, err)
		model, names := map[string]files{}, rapid.SampledFrom([]string{"a", "b", "c"})
		for range rapid.IntRange(1, 5).Draw(t, "steps") {
			switch name := names.Draw(t, "name"); rapid.IntRange(0, 4).Draw(t, "step") {
			case 0:
				check(t, s.Remove(name))
				delete(model, name)
			case 1:
				s, err = OpenStore(s.dir)
				check(t, err)
			default:
				model[name] = files{"memory": pages(t), "disk": pages(t)}
				keep(t, s, work, name, names.Draw(t, "parent"), model[name])
			}
		}
		if got := s.Names(); !slices.Equal(got, slices.Sorted(maps.Keys(model))) {
			t.Fatal("the store has", got)
		}
		for _, name := range s.Names() {
			expectContent(t, s, work, name, model[name])
			check(t, s.Remove(name))
		}
		if left, _ := stored(s, "*/*"); len(left) > 0 {
			t.Fatal("an empty store has", left)
		}
	})
}

func TestASnapshotCostsItsDifferenceAndALongLineStaysBounded(t *testing.T) {
	s, work := newStore(t)
	memory := noise(0, batchSize+3*chunkSize)
	keep(t, s, work, "line", "", files{"memory": memory})
	_, whole := stored(s, "packs/*")
	for round := range 3 * maxPacks {
		// A page that stays, and one that the next round replaces.
		copy(memory[(round+1)*chunkSize:], noise(byte(round+1), chunkSize))
		copy(memory, noise(byte(round+100), chunkSize))
		keep(t, s, work, "line", "line", files{"memory": memory})
		if packs, size := stored(s, "packs/*"); len(packs) > maxPacks || size > whole+int64(round+1)*3*chunkSize {
			t.Fatalf("after round %d there are %d packs of %d bytes, where the first had %d", round, len(packs), size, whole)
		}
	}
	expectContent(t, s, work, "line", files{"memory": memory})
}

func TestAnyChangedOrMissingByteIsFound(t *testing.T) {
	s, work := newStore(t)
	content := files{"memory": append(noise(1, blockSize), bytes.Repeat([]byte("text "), 9000)...)}
	keep(t, s, work, "a", "", content)
	paths, _ := stored(s, "*/*")
	rapid.Check(t, func(t *rapid.T) {
		path := rapid.SampledFrom(paths).Draw(t, "file")
		original, err := os.ReadFile(path)
		check(t, err)
		defer func() { check(t, os.WriteFile(path, original, 0o600)) }()
		// Counted from the end, where the index is.
		changed, at := bytes.Clone(original), len(original)-1-rapid.IntRange(0, len(original)-1).Draw(t, "at")
		if rapid.Bool().Draw(t, "cut") {
			changed = changed[:at]
		} else {
			changed[at] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		}
		check(t, os.WriteFile(path, changed, 0o600))
		// JSON does not mind the case of a key.
		if got, err := read(t, s, work, "a"); !errors.Is(err, ErrDamaged) && (!bytes.EqualFold(changed, original) || !maps.EqualFunc(got, content, bytes.Equal)) {
			t.Fatal("the damage gave", err)
		}
	})
}

func TestDamageDoesNotSpreadToAChild(t *testing.T) {
	s, work := newStore(t)
	content := files{"memory": noise(1, 2*blockSize)}
	keep(t, s, work, "parent", "", content)
	packs, _ := stored(s, "packs/*")
	pack, err := os.ReadFile(packs[0])
	must(t, err)
	pack[100]++
	must(t, errors.Join(os.Remove(packs[0]), os.WriteFile(packs[0], pack, 0o600)))
	s.forgetSound(packs[0]) // the clock of files may not have moved

	content["disk"] = []byte("new")
	keep(t, s, work, "child", "parent", content)
	expectContent(t, s, work, "child", content)
}

func TestASharedFileOutlivesItsOriginalAndIsCheckedIfItChanges(t *testing.T) {
	s, work := newStore(t)
	path, digest := filepath.Join(lay(t, work, files{"image": []byte("image")}), "image"), fmt.Sprintf("%x", sha256.Sum256([]byte("image")))
	image, err := os.Open(path)
	must(t, err)
	defer image.Close()
	must(t, os.Remove(path))
	keep(t, s, work, "a", "", nil, Shared{digest, image})
	saved, err := s.Open("a")
	must(t, err)
	defer saved.Release()

	must(t, saved.Provide(digest, path))
	if got, _ := os.ReadFile(path); string(got) != "image" {
		t.Errorf("the file came back as %q", got)
	}
	must(t, errors.Join(os.Remove(path), os.WriteFile(s.path(sharedDir, digest), []byte("another"), 0o600)))
	if err := saved.Provide(digest, path); !errors.Is(err, ErrDamaged) {
		t.Errorf("a changed file gave %v", err)
	}
}

func TestOpeningRemovesOnlyWhatNoManifestNeeds(t *testing.T) {
	s, work := newStore(t)
	content := files{"memory": noise(1, 100)}
	keep(t, s, work, "a", "", content)
	before, _ := stored(s, "*/*")
	_, err := s.Write(t.Context(), Contents{Dir: lay(t, work, files{"memory": noise(2, 100)})})
	must(t, errors.Join(err, os.WriteFile(s.path(ManifestsDir, ".a.json123"), nil, 0o600)))

	s, err = OpenStore(s.dir)
	must(t, err)
	if after, _ := stored(s, "*/*"); !slices.Equal(after, before) {
		t.Errorf("the store has %v, want %v", after, before)
	}
	expectContent(t, s, work, "a", content)

	must(t, os.Truncate(s.manifestPath("a"), 10))
	s, err = OpenStore(s.dir)
	must(t, err)
	if after, _ := stored(s, "*/*"); !slices.Equal(after, before) {
		t.Errorf("with a damaged manifest the store has %v, want %v", after, before)
	}
}

func TestStoresShareAWarmSnapshotsChunks(t *testing.T) {
	content := files{"memory": noise(1, blockSize)}
	warm := lay(t, t.TempDir(), content)
	for range 2 {
		s, work := newStore(t)
		adopted, err := s.Adopt(t.Context(), warm)
		must(t, err)
		must(t, s.Keep("a", adopted))
		expectContent(t, s, work, "a", content)
		must(t, os.RemoveAll(filepath.Join(warm, "memory"))) // so the second store cannot make them again
	}
}

func TestAWarmSnapshotIsCompressedOnlyForAnArchive(t *testing.T) {
	content := files{"memory": make([]byte, blockSize)}
	for page := range chunksPerBlock {
		content["memory"][page*chunkSize] = byte(page)
	}
	warm := lay(t, t.TempDir(), content)
	for _, archived := range []bool{false, true} {
		s, work := newStore(t)
		if archived {
			s.CacheUpTo(1 << 30)
		}
		adopted, err := s.Adopt(t.Context(), warm)
		must(t, err)
		must(t, s.Keep("a", adopted))
		expectContent(t, s, work, "a", content)
		if _, size := stored(s, packsDir+"/*"); (size < blockSize) != archived {
			t.Errorf("archived %v: %d bytes were stored as %d", archived, blockSize, size)
		}
	}
}

func FuzzManifest(f *testing.F) {
	f.Add([]byte(`{"packs":["a"],"files":[{"name":"memory","size":4097,"extents":"AAAC"}]}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		m, err := decodeManifest(fmt.Appendf(nil, `{"version":1,"sha256":"%x","content":%s}`, sha256.Sum256(content), content))
		for _, path := range m.needs() {
			if !filepath.IsLocal(path) {
				t.Fatalf("it needs %q", path)
			}
		}
		for _, file := range m.Files {
			extents, _ := file.extents(len(m.Packs))
			if err == nil && (!filepath.IsLocal(file.Name) || slices.ContainsFunc(extents, func(e extent) bool { return e.pack >= len(m.Packs) })) {
				t.Fatalf("%+v was accepted", file)
			}
		}
	})
}
