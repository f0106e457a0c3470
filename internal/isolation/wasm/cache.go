package wasm

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	partialPrefix = "partial-"
	// abandonedAfter is the age at which a partial file is taken for that of a server that died.
	abandonedAfter = time.Hour
)

// cache is a folder of files that never change, which servers may share. No
// sandbox can reach it: each is handed single files, open for reading.
type cache struct {
	dir   string
	limit int64

	mu sync.Mutex
	// making has a channel for each file that is being made, which is closed afterwards.
	making map[string]chan struct{}
}

// open returns a file, which fill makes first if it is not there or is to be made afresh.
func (c *cache) open(ctx context.Context, name string, afresh bool, fill func(*os.File) error) (*os.File, error) {
	path := filepath.Join(c.dir, name)
	for {
		if !afresh {
			if file, err := os.Open(path); err == nil {
				_ = os.Chtimes(path, time.Time{}, time.Now()) // at worst it goes sooner
				return file, nil
			}
		}
		c.mu.Lock()
		made, underway := c.making[name]
		if !underway {
			made = make(chan struct{})
			c.making[name] = made
		}
		c.mu.Unlock()
		if !underway {
			file, err := c.add(path, fill)
			c.mu.Lock()
			delete(c.making, name)
			c.mu.Unlock()
			close(made)
			return file, err
		}
		select {
		case <-made:
			afresh = false
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *cache) add(path string, fill func(*os.File) error) (*os.File, error) {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, err
	}
	partial, err := os.CreateTemp(c.dir, partialPrefix)
	if err != nil {
		return nil, err
	}
	defer os.Remove(partial.Name())
	defer partial.Close()
	if err := fill(partial); err != nil {
		return nil, err
	}
	file, err := os.Open(partial.Name())
	if err == nil {
		err = partial.Sync()
	}
	if err == nil {
		err = os.Rename(partial.Name(), path)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	c.trim()
	return file, nil
}

// trim removes what was used longest ago. Those who have a file open keep it.
func (c *cache) trim() {
	entries, _ := os.ReadDir(c.dir) // the next file tries again
	var files []fs.FileInfo
	for _, entry := range entries {
		switch info, err := entry.Info(); {
		case err != nil:
		case !strings.HasPrefix(info.Name(), partialPrefix):
			files = append(files, info)
		case time.Since(info.ModTime()) > abandonedAfter:
			os.Remove(filepath.Join(c.dir, info.Name()))
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	const block = 4096
	left := c.limit
	for _, info := range files {
		if size := max(info.Size(), block); size <= left {
			left -= size
		} else {
			os.Remove(filepath.Join(c.dir, info.Name()))
		}
	}
}
