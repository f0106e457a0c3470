package keyring

import (
	"crypto/rand"
	"encoding/base64"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/store"
)

var root = strings.Repeat("r", leastRoot)

func newStore(t *testing.T) *store.Store {
	records, err := store.Open(t.Context(), "")
	must(t, err)
	t.Cleanup(func() { records.Close() })
	return records
}

func open(t *testing.T, records *store.Store, root string) (*Ring, error) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "root"), []byte(root), 0o600))
	return Open(t.Context(), dir, records)
}

func random() ([]byte, error) { return []byte(rand.Text()), nil }

func TestFrontsAgreeOnAKeyThatTheDatabaseCannotRead(t *testing.T) {
	records, keys := newStore(t), make([]string, 4)
	var fronts sync.WaitGroup
	for i := range keys {
		ring, err := open(t, records, root+strings.Repeat("\n", i))
		must(t, err)
		fronts.Go(func() {
			key, err := ring.Ensure(t.Context(), "audit", random)
			if keys[i] = string(key); err != nil {
				t.Error(err)
			}
		})
	}
	if fronts.Wait(); keys[0] == "" || len(slices.Compact(slices.Clone(keys))) != 1 {
		t.Fatalf("they have %q", keys)
	}
	stored, err := records.Setting(t.Context(), "key audit", "")
	must(t, err)
	if sealed, _ := base64.StdEncoding.DecodeString(stored); len(sealed) == 0 || strings.Contains(string(sealed), keys[0]) {
		t.Errorf("the database has %q", sealed)
	}

	_, err = records.Setting(t.Context(), "key other", stored)
	must(t, err)
	ring, err := open(t, records, root)
	must(t, err)
	if _, err := ring.Ensure(t.Context(), "other", random); err == nil {
		t.Error("a key opened under another's name")
	}
}

func TestARootThatIsShortOrAnothersIsRefused(t *testing.T) {
	records := newStore(t)
	_, err := open(t, records, root)
	must(t, err)
	for other, want := range map[string]string{root[1:] + "\n": "32 or more", root + "x": "another root key"} {
		if _, err := open(t, records, other); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	_, err = open(t, records, root)
	must(t, err)
}
