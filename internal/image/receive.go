package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// A Download puts a file at a path, but only once check has passed it.
type Download func(path string, check func(*os.File) error) error

// Prove fails unless a file has a digest.
func Prove(digest string, file *os.File) error {
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(file, 0, math.MaxInt64)); err != nil {
		return err
	}
	if fmt.Sprintf("%x", hash.Sum(nil)) != digest {
		return fault.New(fault.Damaged, "the file that is stored as %.12s does not have that digest", digest)
	}
	return nil
}

// Check refuses a layer whose digest could not be a file's name.
func (l Layer) Check() error {
	if !digestForm.MatchString(digestPrefix + l.Digest) {
		return fault.New(fault.Invalid, "%.100q is not the SHA-256 of a layer", l.Digest)
	}
	return nil
}

// Receive downloads a layer unless the store has it. Those who want it at the same time wait for one download.
func (s *Session) Receive(ctx context.Context, layer Layer, download Download) error {
	if err := layer.Check(); err != nil || s.Has(layer) {
		return err
	}
	unlock, err := s.lock(ctx, "receive", layer.Digest)
	if err != nil {
		return err
	}
	defer unlock()
	if s.Has(layer) {
		return nil
	}
	release, err := take(ctx, downloadSlots)
	if err != nil {
		return err
	}
	defer release()
	err = download(s.cachedPath(layer), func(file *os.File) error {
		if err := cmp.Or(Prove(layer.Digest, file), file.Chmod(0o444)); err != nil || !layer.EROFS {
			return err
		}
		return os.WriteFile(s.path(usedDir, layer.Digest), nil, 0o600) // so that it can be evicted
	})
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.added = true
	s.mu.Unlock()
	_, err = s.open(layer)
	return err
}

// PathOf returns where a layer stays until the session ends.
func (s *Session) PathOf(layer Layer) (string, error) {
	file, err := s.open(layer)
	if err != nil {
		return "", err
	}
	return file.Name(), nil
}
