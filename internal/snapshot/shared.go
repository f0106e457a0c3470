package snapshot

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/caisson-sandbox/caisson/internal/durable"
)

// Shared is a file that many snapshots need whole. The store holds it once: as
// a second name of the same file if it can, and else as a copy.
type Shared struct {
	// Digest is the file's SHA-256, in hex.
	Digest string
	File   *os.File
}

// sharedFile has what shows, without reading gigabytes, that a file is still the same.
type sharedFile struct {
	Digest   string `json:"digest"`
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"`
}

// stamp changes whenever a file is written or replaced.
type stamp struct {
	inode          uint64
	size, modified int64
}

func stampOf(info os.FileInfo) stamp {
	return stamp{info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano()}
}

// check runs verify, unless the file has passed it and not been written since.
func (s *Store) check(file *os.File, verify func() error) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	s.mu.Lock()
	sound := s.sound[file.Name()] == stampOf(info)
	s.mu.Unlock()
	if sound {
		return nil
	}
	if err = verify(); err == nil {
		s.noteSound(file.Name())
	}
	return err
}

func (s *Store) noteSound(path string) {
	if info, err := os.Stat(path); err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sound[path] = stampOf(info)
	}
}

func (s *Store) forgetSound(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sound, path)
}

func (s *Store) share(shared Shared) (sharedFile, error) {
	record, path := sharedFile{Digest: shared.Digest}, s.path(sharedDir, shared.Digest)
	info, err := shared.File.Stat()
	if err != nil {
		return record, err
	}
	record.Size, record.Modified = info.Size(), info.ModTime().UnixNano()
	if s.checkShared(path, record) == nil {
		return record, nil
	}
	s.sharing.Lock()
	defer s.sharing.Unlock()
	if s.checkShared(path, record) == nil {
		return record, nil
	}
	return record, linkOrCopy(shared.File, path)
}

func (s *Store) checkShared(path string, record sharedFile) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() == record.Size && info.ModTime().UnixNano() == record.Modified {
		return err
	}
	return s.check(file, func() error {
		digest, err := digestOf(file)
		if err == nil && digest != record.Digest {
			return damaged("the file %.12s that it needs has changed", record.Digest)
		}
		return err
	})
}

// Provide sees to it that one of the snapshot's shared files is at path.
func (s *Snapshot) Provide(digest, path string) error {
	i := slices.IndexFunc(s.manifest.Shared, func(shared sharedFile) bool { return shared.Digest == digest })
	if i < 0 {
		return damaged("it lacks the file %.12s", digest)
	}
	store, record := s.store, s.manifest.Shared[i]
	if store.checkShared(path, record) == nil {
		return nil
	}
	store.sharing.Lock()
	defer store.sharing.Unlock()
	if store.checkShared(path, record) == nil {
		return nil
	}
	kept := store.path(sharedDir, digest)
	if err := store.checkShared(kept, record); errors.Is(err, os.ErrNotExist) {
		return damaged("the file %.12s that it needs is missing", digest)
	} else if err != nil {
		return err
	}
	store.noteProvided(filepath.Join(sharedDir, digest), path)
	return LinkOrCopy(kept, path)
}

func digestOf(file *os.File) (string, error) {
	sum := sha256.New()
	_, err := io.Copy(sum, io.NewSectionReader(file, 0, math.MaxInt64))
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

// LinkOrCopy puts a file, whole and on disk, at a second path.
func LinkOrCopy(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return linkOrCopy(source, to)
}

// linkOrCopy also takes a file that has lost its name.
func linkOrCopy(source *os.File, to string) error {
	info, err := source.Stat()
	if err != nil {
		return err
	}
	draft := filepath.Join(filepath.Dir(to), ".new-"+rand.Text())
	defer os.Remove(draft)
	_ = os.Link(source.Name(), draft) // the next line shows whether it worked
	if linked, err := os.Stat(draft); err != nil || !os.SameFile(linked, info) {
		_ = os.Remove(draft)
		if err := copyFile(source, draft); err != nil {
			return err
		}
	}
	if err := os.Rename(draft, to); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(to))
}

// copyFile keeps the mode and the time of change.
func copyFile(source *os.File, to string) error {
	info, err := source.Stat()
	if err != nil {
		return err
	}
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer target.Close()
	if _, err := io.Copy(target, io.NewSectionReader(source, 0, info.Size())); err != nil {
		return err
	}
	return errors.Join(target.Chmod(info.Mode().Perm()), os.Chtimes(to, time.Time{}, info.ModTime()), target.Sync())
}
