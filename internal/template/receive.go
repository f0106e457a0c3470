package template

import (
	"cmp"
	"os"

	"github.com/caisson-sandbox/caisson/internal/image"
)

// Recipe names this release's way of building a template on this architecture.
func Recipe(name string) (string, error) {
	r, err := findRecipe(name)
	if err != nil {
		return "", err
	}
	return r.key(recipeFiles)
}

// Find returns an image if the cache has it, whichever recipe it came of.
func (c *Cache) Find(digest string, size int64) (Image, bool) {
	found := c.image(digest, size)
	return found, image.Layer{Digest: digest}.Check() == nil && found.present()
}

// Receive downloads an image that was built elsewhere. What the cache has under a template's name stays as it is.
func (c *Cache) Receive(digest string, download image.Download) error {
	if err := (image.Layer{Digest: digest}).Check(); err != nil {
		return err
	}
	if err := c.makeDirs("images"); err != nil {
		return err
	}
	return download(c.image(digest, 0).Path, func(file *os.File) error { return cmp.Or(image.Prove(digest, file), file.Chmod(0o444)) })
}
