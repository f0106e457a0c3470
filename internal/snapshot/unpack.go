package snapshot

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/caisson-sandbox/caisson/internal/linux"
)

// piece is a run of chunks within one block, and where in a file it goes.
type piece struct {
	to           *os.File
	offset       int64
	first, count int
}

// Unpack writes into dir the files that wanted picks. It checks every byte that
// it reads, so after an error nothing in dir may be used.
func (s *Snapshot) Unpack(ctx context.Context, dir string, wanted func(name string) bool) error {
	// Each block is read once, however the files scatter its chunks.
	type blockID struct{ pack, block int }
	var order []blockID
	pieces := map[blockID][]piece{}
	packs, sizes := make([]*pack, len(s.manifest.Packs)), map[*os.File]int64{}

	for _, f := range s.manifest.Files {
		if !wanted(f.Name) {
			continue
		}
		extents, err := f.extents(len(packs))
		if err != nil {
			return err
		}
		to, err := os.OpenFile(filepath.Join(dir, f.Name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		defer to.Close()
		sizes[to] = f.Size
		_ = linux.Fallocate(int(to.Fd()), 0, 0, f.Size) // it only makes the scattered writes cheaper
		var offset int64
		for _, e := range extents {
			if name := s.manifest.Packs[e.pack]; packs[e.pack] == nil {
				if packs[e.pack], err = openPack(s.store.path(packsDir, filepath.Base(name)), name); err != nil {
					return err
				}
				defer packs[e.pack].file.Close()
			}
			if e.first+e.count > packs[e.pack].chunks() {
				return damaged("its manifest names a chunk that its pack lacks")
			}
			for e.count > 0 {
				id, first := blockID{e.pack, e.first / chunksPerBlock}, e.first%chunksPerBlock
				count := min(e.count, chunksPerBlock-first)
				if pieces[id] == nil {
					order = append(order, id)
				}
				pieces[id] = append(pieces[id], piece{to, offset, first, count})
				e.first, e.count, offset = e.first+count, e.count-count, offset+int64(count)*chunkSize
			}
		}
	}

	return inParallel(len(order), func(i int) error {
		buffer := blockBuffers.Get().(*blockBuffer)
		defer blockBuffers.Put(buffer)
		from := packs[order[i].pack]
		data, err := from.readBlock(order[i].block, buffer)
		if err != nil {
			s.store.forgetSound(from.file.Name())
		}
		for _, p := range pieces[order[i]] {
			if err == nil {
				_, err = p.to.WriteAt(data[p.first*chunkSize:][:min(int64(p.count)*chunkSize, sizes[p.to]-p.offset)], p.offset)
			}
		}
		return cmp.Or(err, context.Cause(ctx))
	})
}
