package verify

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/footprint"
)

// scratch is a run's folder in the cache. It is locked, so that the next run can remove one whose process was killed.
type scratch struct{ lock *os.File }

func openScratch(cache string) (*scratch, error) {
	parent := filepath.Join(cache, "verify")
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, fmt.Errorf("making a folder in the cache: %w", err)
	}
	left, _ := os.ReadDir(parent) // Claim says what is wrong
	for _, entry := range left {
		if lock, err := footprint.TryLock(filepath.Join(parent, entry.Name())); err == nil {
			_ = (&scratch{lock}).remove() // the next run tries again
		}
	}
	lock, err := footprint.Base(parent).Claim(unique())
	return &scratch{lock}, err
}

// newPath returns one that is not in use.
func (s *scratch) newPath() string { return filepath.Join(s.lock.Name(), unique()) }

func (s *scratch) remove() error {
	defer s.lock.Close()
	return os.RemoveAll(s.lock.Name())
}

// unique returns a word that can stand in a path, a host name or a variable.
func unique() string { return strings.ToLower(rand.Text()[:16]) }
