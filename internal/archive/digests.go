package archive

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sync/singleflight"
)

const (
	// Smaller files are read again, which also keeps one that is rewritten within a tick of the clock from being mistaken.
	leastCached = 4 << 20
	maxCached   = 4096
)

// stamp changes whenever a file is written or replaced.
type stamp struct {
	path           string
	inode          uint64
	size, modified int64
}

func stampOf(path string, info os.FileInfo) stamp {
	return stamp{path, info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano()}
}

// digestCache spares each set that includes an image from reading it.
type digestCache struct {
	reading singleflight.Group

	mu sync.Mutex // guards the fields below
	// newer becomes older when it is full. What is asked for moves to newer.
	newer, older map[stamp][]Part
}

func (d *digestCache) partsOf(ctx context.Context, file *os.File) ([]Part, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	key := stampOf(file.Name(), info)
	for {
		mine := false
		parts, err, _ := d.reading.Do(fmt.Sprint(key), func() (_ any, err error) {
			mine = true
			parts := d.recall(key)
			if parts == nil {
				parts, err = cut(ctx, file, key.size)
			}
			d.remember(key, parts)
			return parts, err
		})
		if err == nil || mine { // else it was another caller who gave up
			return parts.([]Part), err
		}
	}
}

func (d *digestCache) recall(key stamp) []Part {
	d.mu.Lock()
	defer d.mu.Unlock()
	if parts := d.newer[key]; parts != nil {
		return parts
	}
	return d.older[key]
}

func (d *digestCache) remember(key stamp, parts []Part) {
	if key.size < leastCached || parts == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.newer == nil || len(d.newer) >= maxCached {
		d.newer, d.older = map[stamp][]Part{}, d.newer
	}
	d.newer[key] = parts
}

func cut(ctx context.Context, file io.ReaderAt, size int64) (parts []Part, _ error) {
	for offset := int64(0); offset < size; offset += PartSize {
		if err := context.Cause(ctx); err != nil {
			return nil, err
		}
		sum, length := sha256.New(), min(PartSize, size-offset)
		if _, err := io.CopyN(sum, io.NewSectionReader(file, offset, length), length); err != nil {
			return nil, err
		}
		parts = append(parts, Part{fmt.Sprintf("%x", sum.Sum(nil)), length})
	}
	return parts, nil
}
