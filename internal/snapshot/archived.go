package snapshot

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

// In an archive, a snapshot is its manifest, and the files that it needs under their paths below a store.
const (
	manifestFile = "manifest" + extension
	maxManifest  = 256 << 20
	// fetchesAtOnce is for each snapshot.
	fetchesAtOnce = 4
)

// Archive puts the snapshot in an archive under a name, with a few words about it for those who do not fetch it.
func (s *Snapshot) Archive(ctx context.Context, to *archive.Client, name string, about any) error {
	encoded, err := s.manifest.encode()
	if err != nil {
		return err
	}
	draft, err := os.CreateTemp(s.store.path(packsDir), ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(encoded)
	if err := errors.Join(err, draft.Close()); err != nil {
		return err
	}
	return to.Put(ctx, name, about, append(s.sources(), archive.Source{Name: manifestFile, Path: draft.Name()})...)
}

// Check says if a file that the snapshot needs is missing or has changed. An archive would take it as it is.
func (s *Snapshot) Check() error {
	for _, pack := range s.manifest.Packs {
		if !s.store.isSound(s.store.path(packsDir, pack), pack) {
			return damaged("its pack %.12s is missing or has changed", pack)
		}
	}
	for _, record := range s.manifest.Shared {
		if err := s.store.checkShared(s.store.path(sharedDir, record.Digest), record); err != nil {
			return err
		}
	}
	return nil
}

// SendAhead gives an archive the files that the snapshot's descendants will share with it.
func (s *Snapshot) SendAhead(ctx context.Context, to *archive.Client) error {
	return to.Send(ctx, s.sources()...)
}

func (s *Snapshot) sources() (sources []archive.Source) {
	for _, path := range slices.Compact(slices.Sorted(slices.Values(s.manifest.needs()))) {
		sources = append(sources, archive.Source{Name: path, Path: s.store.path(path)})
	}
	return sources
}

// Fetch returns an archive's snapshot, and downloads what the store lacks of it. It has no name in the store.
// Nearby returns a path at which this machine may have the shared file with a digest.
//
// Each file is proved to be what its name says, since other snapshots will use it, and its writer may be hostile.
func (s *Store) Fetch(ctx context.Context, from *archive.Client, name string, nearby func(digest string) string) (*Snapshot, error) {
	set, err := from.Lookup(ctx, name)
	if fault.Is(err, fault.NotFound) {
		return nil, damaged("the archive does not have it")
	} else if err != nil {
		return nil, err
	}
	f := fetch{s, from, name, set}
	m, err := f.manifest(ctx)
	if err != nil {
		return nil, err
	}
	snapshot := &Snapshot{s, m}
	s.hold(m.needs()...)
	// One failure does not end the other downloads, which others may be waiting for.
	var fetching errgroup.Group
	fetching.SetLimit(fetchesAtOnce)
	for _, pack := range m.Packs {
		fetching.Go(func() error { return f.pack(ctx, pack) })
	}
	records := slices.Clone(m.Shared)
	for i, record := range m.Shared {
		fetching.Go(func() (err error) {
			records[i], err = f.shared(ctx, record, nearby(record.Digest))
			return err
		})
	}
	if err := fetching.Wait(); err != nil {
		snapshot.Release()
		return nil, err
	}
	m.Shared = records
	return snapshot, nil
}

// fetch is one of a name.
type fetch struct {
	store *Store
	from  *archive.Client
	name  string
	set   archive.Set
}

func (f fetch) manifest(ctx context.Context) (*manifest, error) {
	file, ok := f.set.File(manifestFile)
	if !ok || file.Size() > maxManifest {
		return nil, damaged("the archive has no manifest of it")
	}
	var encoded bytes.Buffer
	if err := f.from.Stream(ctx, f.name, file, &encoded); err != nil {
		return nil, err
	}
	m, err := decodeManifest(encoded.Bytes())
	if err != nil {
		return nil, err
	}
	digests := slices.Clone(m.Packs)
	for _, shared := range m.Shared {
		digests = append(digests, shared.Digest)
	}
	if slices.ContainsFunc(digests, func(digest string) bool { return !archive.IsDigest(digest) }) {
		return nil, damaged("its manifest names a file by what is no digest")
	}
	return m, nil
}

// download fetches a file unless it is present, once for all who want it at a time.
func (f fetch) download(ctx context.Context, path string, present func() bool, check func(*os.File) error) error {
	for {
		mine := false
		_, err, _ := f.store.fetching.Do(path, func() (any, error) {
			if mine = true; present() {
				return nil, nil
			}
			file, ok := f.set.File(path)
			if !ok {
				return nil, damaged("the archive lacks its file %.20s", path)
			}
			err := f.from.Download(ctx, f.name, file, f.store.path(path), check)
			if err == nil {
				f.store.noteSound(f.store.path(path))
			}
			return nil, err
		})
		// What is wrong with another's snapshot need not be wrong with this one.
		if err == nil || mine || fault.Is(err, fault.Unavailable) {
			return err
		}
	}
}

func (f fetch) pack(ctx context.Context, name string) error {
	path := filepath.Join(packsDir, name)
	return f.download(ctx, path, func() bool { return f.store.isSound(f.store.path(path), name) }, func(draft *os.File) error {
		p, err := openPack(draft.Name(), name)
		if err != nil {
			return err
		}
		defer p.file.Close()
		return p.prove()
	})
}

// shared returns the record of the file as this machine has it, so that no later check has to read it.
func (f fetch) shared(ctx context.Context, record sharedFile, nearby string) (sharedFile, error) {
	if file, err := os.Open(nearby); err == nil {
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.Size() == record.Size {
			return f.store.share(Shared{record.Digest, file})
		}
	}
	path := filepath.Join(sharedDir, record.Digest)
	present := func() bool { return f.store.checkShared(f.store.path(path), record) == nil }
	err := f.download(ctx, path, present, func(draft *os.File) error {
		digest, err := digestOf(draft)
		if err == nil && digest != record.Digest {
			return damaged("the file %.12s that it needs has changed", record.Digest)
		}
		f.store.noteFetched(path)
		return errors.Join(err, draft.Chmod(0o555)) // it may be a program
	})
	if err != nil {
		return record, err
	}
	info, err := os.Stat(f.store.path(path))
	if err != nil {
		return record, err
	}
	return sharedFile{record.Digest, info.Size(), info.ModTime().UnixNano()}, nil
}
