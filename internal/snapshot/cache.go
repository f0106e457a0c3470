// Package snapshot keeps what drivers save of machines.
//
// A Cache holds the folders of warm templates, which can be made again. A Store
// holds what must not be lost: each snapshot is a manifest of chunks, which it
// shares with its ancestors. In a cluster an archive holds that, and a Store is its cache.
package snapshot

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/durable"
	"github.com/caisson-sandbox/caisson/internal/linux"
)

const (
	partialSuffix = ".partial"
	// unusedFor is how long a warm snapshot outlives the last run that used it.
	unusedFor = 14 * 24 * time.Hour
)

// Save has write fill a folder, which appears at dir only once it is whole and
// on disk. One caller at a time may save to a dir.
func Save(dir string, write func(dir string) error) error {
	partial := dir + partialSuffix
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	if err := os.MkdirAll(partial, 0o700); err != nil {
		return err
	}
	if err := write(partial); err != nil {
		return err
	}
	files, err := os.ReadDir(partial)
	for _, file := range files {
		err = errors.Join(err, durable.Sync(filepath.Join(partial, file.Name())))
	}
	if err := errors.Join(err, durable.Sync(partial)); err != nil {
		return err
	}
	if err := replace(dir, partial); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(dir))
}

// replace swaps two folders, so that a crash leaves one of them at dir. It takes
// two steps only if dir does not exist, or its file system cannot swap.
func replace(dir, with string) error {
	if linux.Renameat2(unix.AT_FDCWD, with, unix.AT_FDCWD, dir, linux.RenameExchange) == nil {
		return nil
	}
	if err := Discard(dir); err != nil {
		return err
	}
	return os.Rename(with, dir)
}

// Discard removes a snapshot, so that none ever sees a part of it.
func Discard(dir string) error {
	doomed := dir + ".discarded"
	_ = os.RemoveAll(doomed) // Rename reports it
	if err := os.Rename(dir, doomed); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.RemoveAll(doomed)
}

// Cache holds the snapshots of templates after start-up. Several processes may
// share it, and all of it can be made again.
type Cache struct{ Dir string }

// Ensure returns the folder of a key, which write makes if it is not there.
func (c Cache) Ensure(ctx context.Context, key string, write func(dir string) error) (string, error) {
	dir := filepath.Join(c.Dir, key)
	if markUsed(dir) {
		return dir, nil
	}
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return "", err
	}
	lock := flock.New(dir + ".lock")
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return "", err
	}
	defer lock.Close()
	markUsed(lock.Path()) // or another key's prune could remove it while it is held
	if markUsed(dir) {
		return dir, nil
	}
	c.prune(key)
	return dir, Save(dir, write)
}

func markUsed(dir string) bool {
	return os.Chtimes(dir, time.Time{}, time.Now()) == nil
}

// prune removes what earlier builds and policies left. A server that still
// wants one of them makes it again.
func (c Cache) prune(spare string) {
	entries, _ := os.ReadDir(c.Dir)
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil && time.Since(info.ModTime()) > unusedFor && !strings.HasPrefix(entry.Name(), spare) {
			_ = Discard(filepath.Join(c.Dir, entry.Name())) // the next prune tries again
		}
	}
}
