package image

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/caisson-sandbox/caisson/internal/durable"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Keep puts some layers where a wiped cache cannot take them, and then calls change, which returns
// all the layers that are needed from then on. The others are removed.
func (s *Session) Keep(ctx context.Context, layers []Layer, change func() (needed []Layer, _ error)) error {
	if err := os.MkdirAll(s.Kept, 0o700); err != nil {
		return err
	}
	unlock, err := lockFile(ctx, s.Kept+".lock")
	if err != nil {
		return err
	}
	defer unlock()
	if err := s.checkRoom(layers); err != nil {
		return err
	}
	for _, layer := range layers {
		if err := s.keep(layer); err != nil {
			return err
		}
	}
	if err := durable.Sync(s.Kept); err != nil {
		return err
	}
	needed, err := change()
	if err != nil {
		return err
	}
	wanted := map[string]bool{}
	for _, layer := range needed {
		wanted[layer.FileName()] = true
	}
	entries, _ := os.ReadDir(s.Kept) // what is missed now goes with the next change
	for _, entry := range entries {
		if !wanted[entry.Name()] {
			os.Remove(filepath.Join(s.Kept, entry.Name()))
		}
	}
	return nil
}

func (s *Session) checkRoom(layers []Layer) error {
	sizes := map[string]int64{}
	entries, err := os.ReadDir(s.Kept)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			sizes[entry.Name()] = info.Size()
		}
	}
	had := len(sizes)
	for _, layer := range layers {
		content, err := s.OpenLayer(layer)
		if err != nil {
			return err
		}
		sizes[layer.FileName()] = content.Size()
	}
	var total policy.Size
	for _, size := range sizes {
		total += policy.Size(size)
	}
	if len(sizes) > had && total > s.Limits.Templates {
		return NoRoom(s.Limits.Templates)
	}
	return err
}

// NoRoom is the refusal of a template that would take those of the deployment past their limit.
func NoRoom(limit policy.Size) error {
	return fault.New(fault.NoSpace, "the templates would take more than %v: remove some, or raise images.templates_size in the policy", limit)
}

func (s *Session) keep(layer Layer) error {
	path := filepath.Join(s.Kept, layer.FileName())
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if os.Link(s.cachedPath(layer), path) == nil {
		return nil
	}
	content, err := s.OpenLayer(layer)
	if err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(s.Kept), renameio.WithPermissions(0o444))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // the next change removes what it leaves
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
