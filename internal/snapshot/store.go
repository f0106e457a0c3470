package snapshot

import (
	"container/list"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/singleflight"

	"github.com/caisson-sandbox/caisson/internal/durable"
)

const (
	// ManifestsDir is the folder of a store that has a file for each name.
	ManifestsDir = "manifests"
	packsDir     = "packs"
	sharedDir    = "shared"
	extension    = ".json"
)

// ErrNotFound is returned for a name that no snapshot has.
var ErrNotFound = errors.New("no such snapshot")

// Store is a folder of snapshots, for one process. Calls on one name must not overlap.
type Store struct {
	dir string
	// sharing is held while a shared file is brought in or out.
	sharing sync.Mutex
	// fetching is by path.
	fetching singleflight.Group

	mu sync.Mutex // guards the fields below, and the removal of files
	// named holds the paths that each name's manifest needs.
	named map[string][]string
	// users counts the names and the handles that need each path.
	users map[string]int
	// sound holds the stamps that files had when all their bytes were last checked.
	sound     map[string]stamp
	leftovers leftovers
}

// Snapshot is a handle on one. What it needs stays until it is released.
type Snapshot struct {
	store    *Store
	manifest *manifest
}

// OpenStore opens a folder, and removes what a crash left unfinished in it.
func OpenStore(dir string) (*Store, error) {
	s := &Store{dir: dir, named: map[string][]string{}, users: map[string]int{}, sound: map[string]stamp{}}
	s.leftovers.byPath = map[string]*list.Element{}
	// What a damaged manifest needs is not known, and it may yet be restored from a backup.
	sweep := true
	// Manifests come first, since they say what else is needed.
	for _, folder := range []string{ManifestsDir, packsDir, sharedDir} {
		if err := os.MkdirAll(s.path(folder), 0o700); err != nil {
			return nil, err
		}
		entries, err := os.ReadDir(s.path(folder))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			path := filepath.Join(folder, entry.Name())
			if name, ok := strings.CutSuffix(entry.Name(), extension); ok && folder == ManifestsDir {
				encoded, err := os.ReadFile(s.path(path))
				if err != nil {
					return nil, err
				}
				m, err := decodeManifest(encoded)
				sweep = sweep && err == nil // Open reports the damage
				s.named[name] = m.needs()
				s.hold(m.needs()...)
			} else if s.users[path] == 0 && (sweep || strings.HasPrefix(entry.Name(), ".")) {
				_ = os.Remove(s.path(path)) // the next start tries again
			}
		}
	}
	return s, errors.Join(durable.Sync(dir), durable.Sync(filepath.Dir(dir)))
}

// Close removes what only lingers.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for path := range s.leftovers.byPath {
		s.removeLocked(path)
	}
}

func (s *Store) path(below ...string) string { return filepath.Join(s.dir, filepath.Join(below...)) }

func (s *Store) manifestPath(name string) string { return s.path(ManifestsDir, name+extension) }

func (s *Store) hold(paths ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holdLocked(paths)
}

func (s *Store) holdLocked(paths []string) {
	for _, path := range paths {
		s.users[path]++
		s.leftovers.forget(path)
	}
}

func (s *Store) release(paths ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, path := range paths {
		if s.users[path]--; s.users[path] > 0 {
			continue
		}
		delete(s.users, path)
		s.leaveLocked(path)
	}
}

// Names returns those of all snapshots.
func (s *Store) Names() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.named))
}

// Has reports whether a snapshot has that name, damaged or not.
func (s *Store) Has(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ok := s.named[name]
	return ok
}

// Open returns the snapshot of a name.
func (s *Store) Open(name string) (*Snapshot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.named[name]; !ok {
		return nil, ErrNotFound
	}
	encoded, err := os.ReadFile(s.manifestPath(name))
	if errors.Is(err, os.ErrNotExist) {
		return nil, damaged("its manifest is missing")
	}
	if err != nil {
		return nil, err
	}
	m, err := decodeManifest(encoded)
	if err != nil {
		return nil, err
	}
	s.holdLocked(m.needs())
	return &Snapshot{s, m}, nil
}

// Keep gives a snapshot a name, under which it is on disk when this returns.
// One that had the name is replaced, or stays whole if this fails.
func (s *Store) Keep(name string, snapshot *Snapshot) error {
	encoded, err := snapshot.manifest.encode()
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(s.manifestPath(name), encoded, 0o600, renameio.WithTempDir(s.path(ManifestsDir))); err != nil {
		return fmt.Errorf("writing a manifest: %w", err)
	}
	s.hold(snapshot.manifest.needs()...)
	return s.rebind(name, snapshot.manifest.needs(), true)
}

// rebind notes what has been done to a name. What it needed before goes only
// when a power cut cannot bring its manifest back.
func (s *Store) rebind(name string, needs []string, exists bool) error {
	s.mu.Lock()
	before := s.named[name]
	if s.named[name] = needs; !exists {
		delete(s.named, name)
	}
	s.mu.Unlock()
	if err := durable.Sync(s.path(ManifestsDir)); err != nil {
		return err
	}
	s.release(before...)
	return nil
}

// Rename passes a snapshot to a name that none has. A power cut may undo it.
func (s *Store) Rename(from, to string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, taken := s.named[to]; taken {
		return fmt.Errorf("a snapshot is already named %s", to)
	}
	if err := os.Rename(s.manifestPath(from), s.manifestPath(to)); err != nil {
		return err
	}
	s.named[to] = s.named[from]
	delete(s.named, from)
	return nil
}

// Remove removes a name, if a snapshot has it, and the files that no other needs.
func (s *Store) Remove(name string) error {
	if !s.Has(name) {
		return nil
	}
	if err := os.Remove(s.manifestPath(name)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return s.rebind(name, nil, false)
}

// Release gives up the handle, which may be nil.
func (s *Snapshot) Release() {
	if s != nil {
		s.store.release(s.manifest.needs()...)
	}
}

// About decodes what Write was told of the snapshot.
func (s *Snapshot) About(into any) error { return json.Unmarshal(s.manifest.About, into) }
