package control

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// MigrateTemplates gives a cluster the layers and the logs of a stopped machine's builds, whose rows it already has.
// It writes nothing to the data directory, and is safe to repeat.
func MigrateTemplates(ctx context.Context, dataDir string, to *store.Store, a *archive.Client) error {
	builds, err := to.AllBuilds(ctx)
	if err != nil {
		return err
	}
	layersDir, logDir := templateDirs(dataDir)
	for _, b := range builds {
		err := migrateLog(ctx, (&templates{logDir: logDir}).logPath(filepath.Base(b.ID)), b.ID, to)
		if err == nil && b.Result != "" {
			err = migrateLayers(ctx, layersDir, b, to, a)
		}
		if err != nil {
			return fmt.Errorf("build %s of template %s: %w", b.ID, b.Template, err)
		}
	}
	return nil
}

func migrateLog(ctx context.Context, path, id string, to *store.Store) error {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	lines := bytes.Split(content, []byte("\n"))
	lines = lines[:len(lines)-1] // it is empty, or half written
	for first := 0; first < len(lines) && err == nil; first += logPage {
		err = to.AppendBuildLog(ctx, id, first, lines[first:min(first+logPage, len(lines))], math.MaxInt64)
	}
	return err
}

func migrateLayers(ctx context.Context, dir string, b store.Build, to *store.Store, a *archive.Client) error {
	result, err := decodeResult(b.Result)
	if err != nil {
		return err
	}
	sizes := map[string]int64{}
	err = putLayers(ctx, a, BuildPrefix+b.ID, result.Layers, func(layer image.Layer) (string, error) {
		path := filepath.Join(dir, layer.FileName())
		info, err := os.Stat(path)
		if err == nil {
			sizes[layer.FileName()] = info.Size()
		}
		return path, errors.Join(layer.Check(), err)
	})
	if err != nil {
		return err
	}
	return to.CountLayers(ctx, b.ID, sizes, math.MaxInt64)
}
