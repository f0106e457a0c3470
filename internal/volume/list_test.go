package volume

import (
	"errors"
	"testing"
)

func TestAListingStopsAtTheFolderThatIsTooLarge(t *testing.T) {
	v, _ := openRoot(t, newVolume(t, Limits{Bytes: 1 << 20, Files: 10}))
	for _, name := range []string{"/a/1", "/a/2", "/b"} {
		_, err := v.MakeDir(name, AttrChange{}, true)
		must(t, err)
	}
	for most, want := range map[int]int{1: 0, 3: 1, 4: 4} {
		visited := 0
		err := v.List("/", 2, most, func(Entry) error { visited++; return nil })
		if visited != want || errors.Is(err, ErrTooMany) != (most < 4) {
			t.Errorf("with room for %d it visited %d (%v)", most, visited, err)
		}
	}
}
