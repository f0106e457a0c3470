package link

import "github.com/caisson-sandbox/caisson/internal/store"

// The calls by which workers agree on the images of the built-in templates.
const (
	// BuiltIn has the image that the worker could provide, if any.
	BuiltIn Call[store.BuiltIn, Pin] = "built-in"
	// ReleaseBuiltIn gives up the lease on a recipe.
	ReleaseBuiltIn Call[string, None] = "release-built-in"
)

// BuiltInPrefix is followed by an image's digest in the archive, and BuiltInFile is that name's one file.
const BuiltInPrefix, BuiltInFile = "built-in-", "image.erofs"

// Pin is the image that a cluster uses for a recipe.
type Pin struct {
	// Digest is empty if it has yet to be built.
	Digest string `json:"digest,omitempty"`
	Size   int64  `json:"size,omitempty"`
	Stored bool   `json:"stored,omitempty"`
	// Leased tells the worker to store it, or to build it if it has none.
	Leased bool `json:"leased,omitempty"`
}
