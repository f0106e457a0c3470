package image

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// grace is the time that whoever was given a path has to lock it.
	grace      = time.Minute
	recordLife = 30 * 24 * time.Hour
)

// A candidate is a file that could be evicted. The time of its mark is that of its last use.
type candidate struct {
	path, mark string
	size       int64
	used       time.Time
}

func (s *Store) list(dir string) (files []candidate) {
	entries, _ := os.ReadDir(s.path(dir))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			path := s.path(dir, entry.Name())
			files = append(files, candidate{path, path, info.Size(), info.ModTime()})
		}
	}
	return files
}

// Trim evicts the layers and flattened images that were used longest ago, until the rest are within
// the cap. It spares those in use, and removes what crashed processes left.
func (s *Store) Trim() {
	for _, abandoned := range s.list(tempDir) {
		abandoned.evict()
	}
	for _, record := range s.list(recordsDir) {
		if time.Since(record.used) > recordLife {
			os.Remove(record.path)
		}
	}
	files := s.list(layersDir)
	for _, c := range s.list(usedDir) {
		c.path = s.cachedPath(Layer{c.mark[len(s.path(usedDir))+1:], true})
		if info, err := os.Stat(c.path); err == nil {
			c.size = info.Size()
			files = append(files, c)
		} else if errors.Is(err, fs.ErrNotExist) && time.Since(c.used) > grace {
			os.Remove(c.mark)
		}
	}
	excess := -int64(s.Limits.Cache)
	for _, c := range files {
		excess += c.size
	}
	slices.SortFunc(files, func(a, b candidate) int { return a.used.Compare(b.used) })
	for _, c := range files {
		if excess > 0 && c.evict() {
			excess -= c.size
		}
	}
}

func (c candidate) evict() bool {
	file, err := os.Open(c.path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return false
	}
	// Read again under the lock, which whoever uses it takes before moving the mark.
	if mark, err := os.Stat(c.mark); err != nil || time.Since(mark.ModTime()) < grace || os.Remove(c.path) != nil {
		return false
	}
	os.Remove(c.mark)
	return true
}
