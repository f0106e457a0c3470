package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	recordVersion = 1
	lockRetry     = 25 * time.Millisecond
)

// The folders below the cache.
const (
	imagesDir  = "images"
	layersDir  = "oci/layers"
	recordsDir = "oci/records"
	// usedDir has an empty file for each flattened image, whose time is that of its last use.
	// An image without one, such as a built-in template, is never evicted.
	usedDir  = "oci/used"
	locksDir = "oci/locks"
	tempDir  = "oci/tmp"
)

// Store holds layers and flattened images. Several processes may share one.
type Store struct {
	// Cache is the absolute path of a folder that may be wiped.
	Cache string
	// Kept is a folder that is not, for the layers of named templates. It may be empty.
	Kept   string
	Limits policy.ImageLimits
}

// Session is one piece of work on a store. What it has touched is not evicted until it is closed.
type Session struct {
	*Store
	progress func(line string)

	mu    sync.Mutex // guards the fields below
	held  map[Layer]*os.File
	added bool
	// written is the size of the layers that it has added.
	written int64
}

// Begin starts a session, which reports its progress a line at a time.
func (s *Store) Begin(progress func(line string)) (*Session, error) {
	if err := os.MkdirAll(s.path(imagesDir), 0o755); err != nil {
		return nil, fmt.Errorf("create the image cache: %w", err)
	}
	for _, dir := range []string{layersDir, recordsDir, usedDir, locksDir, tempDir} {
		if err := os.MkdirAll(s.path(dir), 0o700); err != nil {
			return nil, fmt.Errorf("create the image cache: %w", err)
		}
	}
	return &Session{Store: s, progress: progress, held: map[Layer]*os.File{}}, nil
}

// Close ends the session, and brings the cache back under its cap.
func (s *Session) Close() {
	for _, file := range s.held {
		file.Close()
	}
	if s.added {
		s.Trim()
	}
}

func (s *Session) report(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress(fmt.Sprintf(format, args...))
}

func (s *Store) path(elem ...string) string { return filepath.Join(s.Cache, filepath.Join(elem...)) }

func (s *Store) cachedPath(layer Layer) string {
	if layer.EROFS {
		return s.path(imagesDir, layer.FileName())
	}
	return s.path(layersDir, layer.FileName())
}

// lock lets one goroutine of one process do the work on a key. Keys share 256 files of each kind,
// since a lock file cannot safely be removed.
func (s *Store) lock(ctx context.Context, kind, key string) (unlock func(), _ error) {
	return lockFile(ctx, s.path(locksDir, kind+"-"+key[:2]))
}

func lockFile(ctx context.Context, path string) (unlock func(), _ error) {
	lock := flock.New(path)
	if _, err := lock.TryLockContext(ctx, lockRetry); err != nil {
		return nil, err
	}
	return func() { lock.Close() }, nil
}

// openShared opens a file that then cannot be evicted.
func openShared(path string) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(file.Fd()), unix.LOCK_SH); err == nil {
		_, err = os.Stat(path) // it may have gone just before the lock
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func touch(path string) { _ = os.Chtimes(path, time.Time{}, time.Now()) } // at worst it is evicted sooner

func (s *Session) open(layer Layer) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if file := s.held[layer]; file != nil {
		return file, nil
	}
	file, err := openShared(s.cachedPath(layer))
	if err == nil && !layer.EROFS {
		touch(file.Name())
	} else if errors.Is(err, fs.ErrNotExist) && s.Kept != "" {
		file, err = openShared(filepath.Join(s.Kept, layer.FileName()))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(fault.NotFound, "its layer %.12s is no longer on this host: import or build it again", layer.Digest)
	}
	if err == nil {
		s.held[layer] = file
	}
	return file, err
}

// Has reports whether the store has all of some layers.
func (s *Session) Has(layers ...Layer) bool {
	for _, layer := range layers {
		if _, err := s.open(layer); err != nil {
			return false
		}
	}
	return true
}

// TempFile returns a file that the caller removes. If its process dies, a later Trim does.
func (s *Session) TempFile() (*os.File, error) {
	file, err := os.CreateTemp(s.path(tempDir), "")
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_SH); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	return file, nil
}

// commit gives a whole file its name, unless another has just done so.
func (s *Session) commit(temp *os.File, path string) error {
	if err := errors.Join(temp.Chmod(0o444), temp.Sync()); err != nil {
		return err
	}
	s.mu.Lock()
	s.added = true
	s.mu.Unlock()
	if err := os.Link(temp.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

type record[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

// Recall returns what was remembered under a [Key]. A damaged record counts as absent.
func Recall[T any](s *Session, key string) (_ T, ok bool) {
	var r record[T]
	path := s.path(recordsDir, key+".json")
	encoded, err := os.ReadFile(path)
	if ok = err == nil && json.Unmarshal(encoded, &r) == nil && r.Version == recordVersion; ok {
		touch(path)
	}
	return r.Value, ok
}

// Remember keeps a small value in the cache, until it has gone unused for a month.
func Remember[T any](s *Session, key string, value T) error {
	encoded, err := json.Marshal(record[T]{recordVersion, value})
	if err != nil {
		return err
	}
	return renameio.WriteFile(s.path(recordsDir, key+".json"), encoded, 0o600, renameio.WithTempDir(s.path(tempDir)))
}

// Explain makes a fault of a full disk, and leaves other errors as they are.
func Explain(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fault.New(fault.NoSpace, "the host's disk is full: free some space, or lower images.cache_size in the policy")
	}
	return err
}
