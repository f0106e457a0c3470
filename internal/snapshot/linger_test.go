package snapshot

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestACacheKeepsWhatWasLastNeededUpToItsLimit(t *testing.T) {
	s, work := newStore(t)
	s.CacheUpTo(25 * chunkSize)
	var packs []string
	for i := range 4 {
		keep(t, s, work, fmt.Sprint(i), "", files{"f": noise(byte(i), 10*chunkSize)})
		packs = append(packs, s.path(s.named[fmt.Sprint(i)][0]))
	}
	for _, name := range []string{"1", "0", "2"} {
		must(t, s.Remove(name))
	}
	for i, want := range []bool{true, false, true, true} {
		if _, err := os.Stat(packs[i]); (err == nil) != want {
			t.Errorf("pack %d: %v", i, err)
		}
	}
	// One that is needed again is out of the cache's reach.
	keep(t, s, work, "again", "", files{"f": noise(0, 10*chunkSize)})
	must(t, s.Remove("3"))
	s.Close()
	if left, _ := stored(s, "packs/*"); len(left) != 1 {
		t.Errorf("it has left %q", left)
	}
	expectContent(t, s, work, "again", files{"f": noise(0, 10*chunkSize)})
}

func TestAFetchedImageLeavesTheCacheWithItsCopies(t *testing.T) {
	s, work := newStore(t)
	s.CacheUpTo(1)
	original, provided := filepath.Join(lay(t, work, files{"image": noise(1, 100)}), "image"), filepath.Join(work, "provided")
	image, err := os.Open(original)
	must(t, err)
	defer image.Close()
	digest, err := digestOf(image)
	must(t, err)
	keep(t, s, work, "a", "", nil, Shared{digest, image})
	s.noteFetched(filepath.Join(sharedDir, digest))
	saved, err := s.Open("a")
	must(t, err)
	must(t, saved.Provide(digest, provided))
	must(t, s.Remove("a"))
	_, err = os.Stat(provided)
	must(t, err)
	saved.Release()
	if _, err := os.Stat(provided); err == nil {
		t.Error("the image is still there")
	}
}
