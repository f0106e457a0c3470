//go:build cluster

package snapshot

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/bucket/buckettest"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/store/storetest"
)

func TestFilesThatAreNotWhatTheirNamesSayStayOutOfTheCache(t *testing.T) {
	records, err := store.OpenPostgres(t.Context(), storetest.Postgres(t))
	must(t, err)
	defer records.Close()
	client := archive.NewClient(archive.NewCatalogue(records.DB(), buckettest.Start(t).Bucket(t)))
	defer client.Close()

	writer, work := newStore(t)
	image, err := os.Open(filepath.Join(lay(t, work, files{"image": noise(1, 100)}), "image"))
	must(t, err)
	defer image.Close()
	digest, err := digestOf(image)
	must(t, err)
	content := files{"f": noise(2, chunkSize)}
	keep(t, writer, work, "a", "", content, Shared{digest, image})
	saved, err := writer.Open("a")
	must(t, err)
	defer saved.Release()
	must(t, saved.Archive(t.Context(), client, "honest", nil))

	reader, _ := newStore(t)
	reader.CacheUpTo(1 << 20)
	nowhere := func(string) string { return "" }
	for _, path := range saved.manifest.needs() {
		sound, err := os.ReadFile(writer.path(path))
		must(t, err)
		// Data that ends with its own CRC has the CRC zero, so adding this leaves a block's unchanged.
		changed := slices.Clone(sound)
		for i, b := range binary.LittleEndian.AppendUint32([]byte{1}, ^crc32.Update(^uint32(0), castagnoli, []byte{1})) {
			changed[i] ^= b
		}
		must(t, os.WriteFile(writer.path(path), changed, 0o600))
		if writer.forgetSound(writer.path(path)); filepath.Dir(path) == packsDir && !writer.isSound(writer.path(path), filepath.Base(path)) {
			t.Fatal("the CRC alone finds the change")
		}
		must(t, saved.Archive(t.Context(), client, "changed", nil))
		must(t, os.WriteFile(writer.path(path), sound, 0o600))
		reader.Close()
		if _, err := reader.Fetch(t.Context(), client, "changed", nowhere); !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: got %v", path, err)
		}
		if _, err := os.Stat(reader.path(path)); err == nil {
			t.Errorf("%s is in the cache", path)
		}
	}
	fetched, err := reader.Fetch(t.Context(), client, "honest", nowhere)
	must(t, err)
	defer fetched.Release()
	must(t, reader.Keep("a", fetched))
	expectContent(t, reader, work, "a", content)
}
