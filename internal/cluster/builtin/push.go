package builtin

import (
	"context"
	"fmt"
	"os"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// Push stores a template's image, and has the workers of this release and architecture use it.
func Push(ctx context.Context, t template.Template, records *store.Store, to *archive.Client) error {
	recipe, err := template.Recipe(t.Name)
	if err != nil {
		return err
	}
	file, err := os.Open(t.Image.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := image.Prove(t.Image.Digest, file); err != nil {
		return fmt.Errorf("%w: remove %s, and push again", err, t.Image.Path)
	}
	if err := put(ctx, to, t.Image); err != nil {
		return err
	}
	return records.PinBuiltIn(ctx, store.BuiltIn{Recipe: recipe, Name: t.Name, Digest: t.Image.Digest, Size: t.Image.Size})
}
