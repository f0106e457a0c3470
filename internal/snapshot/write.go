package snapshot

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/durable"
)

const (
	// batchSize is how much of a file is in memory at once.
	batchSize = 16 * blockSize
	// denseBlocks covers the usual difference from a parent. Past it, speed counts for more.
	denseBlocks = 128

	// A parent's pack is built on only while a quarter of it is in use, and only
	// the most useful few are. So neither waste nor lookups grow with each pause.
	leastShare = 4
	maxPacks   = 16
)

// Contents is what a snapshot is made of.
type Contents struct {
	// Dir holds the files. Folders in it are passed over.
	Dir string
	// Parent, if set, is a snapshot that likely has many of the same chunks.
	Parent *Snapshot
	// Shared are the images and programs that it cannot be restored without.
	Shared []Shared
	About  any
}

// location is a chunk's. The pack that is being written comes last.
type location struct{ pack, chunk int32 }

// chunker turns files into extents.
type chunker struct {
	known map[hash]location
	packs []string
	fresh *packWriter
	batch []byte
}

// Write stores a snapshot, which Keep makes last.
func (s *Store) Write(ctx context.Context, contents Contents) (*Snapshot, error) {
	return s.write(ctx, contents, lead{dense, denseBlocks})
}

func (s *Store) write(ctx context.Context, contents Contents, first lead) (_ *Snapshot, err error) {
	draft, err := os.CreateTemp(s.path(packsDir), ".new-")
	if err != nil {
		return nil, err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	c := &chunker{known: map[hash]location{}, fresh: &packWriter{file: draft, out: bufio.NewWriterSize(draft, blockSize), lead: first}}
	if contents.Parent != nil {
		c.learn(contents.Parent)
	}
	m := new(manifest)
	if m.About, err = json.Marshal(contents.About); err != nil {
		return nil, err
	}
	extents, err := c.addFolder(ctx, contents.Dir, m)
	if err != nil {
		return nil, err
	}
	name, err := c.fresh.finish()
	if err != nil {
		return nil, err
	}
	m.setExtents(extents, append(c.packs, name))
	for _, shared := range contents.Shared {
		m.Shared = append(m.Shared, sharedFile{Digest: shared.Digest})
	}

	snapshot := &Snapshot{s, m}
	s.hold(m.needs()...)
	if slices.Contains(m.Packs, name) {
		if err = os.Rename(draft.Name(), s.path(packsDir, name)); err == nil {
			s.noteSound(s.path(packsDir, name))
			err = durable.Sync(s.path(packsDir))
		}
	}
	for i := 0; err == nil && i < len(m.Shared); i++ {
		m.Shared[i], err = s.share(contents.Shared[i])
	}
	if err != nil {
		snapshot.Release()
		return nil, err
	}
	return snapshot, nil
}

// learn notes the chunks that need not be stored again. A pack that is damaged
// is passed over, so that the damage does not spread.
func (c *chunker) learn(parent *Snapshot) {
	names := parent.manifest.Packs
	used, order := make([]int, len(names)), make([]int, len(names))
	for _, f := range parent.manifest.Files {
		extents, _ := f.extents(len(names))
		for _, e := range extents {
			used[e.pack] += e.count
		}
	}
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(used[b], used[a]) })
	for _, i := range order[:min(len(order), maxPacks-1)] {
		p, err := openPack(parent.store.path(packsDir, names[i]), names[i])
		if err != nil {
			continue
		}
		if used[i]*leastShare >= p.chunks() && parent.store.check(p.file, p.verify) == nil {
			if len(c.known) == 0 {
				c.known = make(map[hash]location, p.chunks())
			}
			for chunk := range p.chunks() {
				if _, ok := c.known[p.hash(chunk)]; !ok {
					c.known[p.hash(chunk)] = location{int32(len(c.packs)), int32(chunk)}
				}
			}
			c.packs = append(c.packs, p.name)
		}
		p.file.Close()
	}
}

func (c *chunker) addFolder(ctx context.Context, dir string, m *manifest) (all [][]extent, _ error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	c.batch = make([]byte, batchSize)
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			continue
		}
		extents, size, err := c.addFile(ctx, filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		all, m.Files = append(all, extents), append(m.Files, file{Name: entry.Name(), Size: size})
	}
	return all, nil
}

func (c *chunker) addFile(ctx context.Context, path string) (extents []extent, size int64, _ error) {
	source, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return nil, 0, err
	}
	sums := make([]hash, batchSize/chunkSize)
	for offset := int64(0); offset < info.Size(); offset += batchSize {
		length := int(min(batchSize, info.Size()-offset))
		chunks := (length + chunkSize - 1) / chunkSize
		clear(c.batch[length : chunks*chunkSize])
		err := inParallel((length+blockSize-1)/blockSize, func(i int) error {
			if _, err := source.ReadAt(c.batch[i*blockSize:min((i+1)*blockSize, length)], offset+int64(i*blockSize)); err != nil {
				return err
			}
			for chunk := i * chunksPerBlock; chunk < min((i+1)*chunksPerBlock, chunks); chunk++ {
				sums[chunk] = hashOf(c.batch[chunk*chunkSize:][:chunkSize])
			}
			return nil
		})
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			return nil, 0, err
		}
		for chunk, sum := range sums[:chunks] {
			at, ok := c.known[sum]
			if !ok {
				at = location{int32(len(c.packs)), int32(c.fresh.add(c.batch[chunk*chunkSize:][:chunkSize], sum))}
				c.known[sum] = at
			}
			extents = extend(extents, at)
		}
		if len(c.fresh.pending) >= batchSize/2 {
			if err := c.fresh.flush(false); err != nil {
				return nil, 0, err
			}
		}
	}
	return extents, info.Size(), nil
}

func extend(extents []extent, at location) []extent {
	if n := len(extents); n > 0 && extents[n-1].pack == int(at.pack) && extents[n-1].first+extents[n-1].count == int(at.chunk) {
		extents[n-1].count++
		return extents
	}
	return append(extents, extent{int(at.pack), int(at.chunk), 1})
}

// setExtents lists only the packs that some extent is in.
func (m *manifest) setExtents(all [][]extent, packs []string) {
	numbers := map[int]int{}
	for i, extents := range all {
		for j, e := range extents {
			if _, ok := numbers[e.pack]; !ok {
				numbers[e.pack], m.Packs = len(m.Packs), append(m.Packs, packs[e.pack])
			}
			extents[j].pack = numbers[e.pack]
		}
		m.Files[i].Extents = encodeExtents(extents)
	}
}
