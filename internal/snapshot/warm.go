package snapshot

import (
	"context"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

const (
	// These folders, in a warm snapshot's, have the same as chunks: for a cluster, and for a single server.
	packedDir, plainDir = "packed", "plain"
	// plainBlocks of a warm snapshot are not compressed: every resume would decode them, and their size counts only once.
	plainBlocks = 128 << 20 / blockSize
)

// Adopt returns a folder of the Cache as a parent for Write. The folder keeps
// its chunks, so that only the first call on it has to make them.
func (s *Store) Adopt(ctx context.Context, warm string) (*Snapshot, error) {
	packed, first := filepath.Join(warm, plainDir), lead{plain, plainBlocks}
	if s.isCache() {
		packed, first = filepath.Join(warm, packedDir), lead{} // other nodes download them
	}
	if snapshot := s.adoptPacked(packed); snapshot != nil {
		return snapshot, nil
	}
	snapshot, err := s.write(ctx, Contents{Dir: warm}, first)
	if err != nil {
		return nil, err
	}
	if encoded, err := snapshot.manifest.encode(); err == nil && len(snapshot.manifest.Packs) == 1 {
		// If any of this fails, the next call makes the chunks again.
		_ = os.Mkdir(packed, 0o700)
		if LinkOrCopy(s.path(packsDir, snapshot.manifest.Packs[0]), filepath.Join(packed, "pack")) == nil {
			_ = renameio.WriteFile(filepath.Join(packed, manifestFile), encoded, 0o600, renameio.WithTempDir(packed))
		}
	}
	return snapshot, nil
}

func (s *Store) adoptPacked(packed string) *Snapshot {
	encoded, _ := os.ReadFile(filepath.Join(packed, manifestFile))
	m, err := decodeManifest(encoded)
	if err != nil || len(m.Packs) != 1 {
		return nil
	}
	snapshot, name := &Snapshot{s, m}, filepath.Base(m.Packs[0])
	s.hold(m.needs()...)
	here, there := s.path(packsDir, name), filepath.Join(packed, "pack")
	if s.isSound(here, name) {
		return snapshot
	}
	if s.isSound(there, name) && LinkOrCopy(there, here) == nil {
		s.noteSound(here)
		return snapshot
	}
	snapshot.Release()
	return nil
}

func (s *Store) isSound(path, name string) bool {
	p, err := openPack(path, name)
	if err != nil {
		return false
	}
	defer p.file.Close()
	return s.check(p.file, p.verify) == nil
}
