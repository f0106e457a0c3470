package cassette

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

func emptyCopy(t *testing.T) *Copy {
	t.Helper()
	c, err := Library{Dir: t.TempDir()}.Copy("team", "name", t.TempDir(), nil)
	must(t, err)
	must(t, os.MkdirAll(filepath.Join(c.dir, blobsDir), 0o700))
	return c
}

// FuzzPacks has any bytes be a blob, which must come back, and a pack, which may only make blobs.
func FuzzPacks(f *testing.F) {
	name := strings.Repeat("a", nameDigits)
	for _, seed := range []string{"", "short", name + "0000000000000002ab", name + "7fffffffffffffffab", name + "-000000000000001", "../" + name[3:] + "0000000000000000"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		from, to, blob := emptyCopy(t), emptyCopy(t), fmt.Sprintf("%x", sha256.Sum256(data))
		must(t, os.WriteFile(filepath.Join(from.dir, blobsDir, blob), data, 0o600))
		must(t, from.packBlobs())
		must(t, from.packBlobs())
		pack, err := os.ReadFile(from.packs[0].Path)
		must(t, err)
		must(t, to.unpack(bytes.NewReader(pack)))
		if got, err := os.ReadFile(filepath.Join(to.dir, blobsDir, blob)); err != nil || !bytes.Equal(got, data) || len(pack) != nameDigits+sizeDigits+len(data) {
			t.Fatalf("a pack of %d bytes gave %q, %v", len(pack), got, err)
		}
		if err := to.unpack(bytes.NewReader(pack[:len(pack)-1])); !fault.Is(err, fault.Damaged) {
			t.Errorf("a pack that is cut short gave %v", err)
		}
		if err := to.unpack(bytes.NewReader(data)); err != nil && !fault.Is(err, fault.Damaged) {
			t.Error(err)
		}
		if beside, err := os.ReadDir(to.dir); err != nil || len(beside) != 1 {
			t.Errorf("the folder has %v, %v", beside, err)
		}
	})
}
