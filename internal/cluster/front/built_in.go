package front

import (
	"context"
	"database/sql"
	"errors"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const maxRecipe = 128

// answerBuiltIns has workers agree on the images of the built-in templates.
func (f *Front) answerBuiltIns() {
	f.shelves[link.BuiltInPrefix] = shelf{
		mayRead: func(context.Context, *Worker, string) error { return nil },
		mayWrite: func(ctx context.Context, tx *sql.Tx, w *Worker, digest string) error {
			return store.LockLeased(ctx, tx, digest, w.Epoch)
		},
		wanted: f.Store.PinnedBuiltIns,
	}
	answer(f, link.BuiltIn, f.pinBuiltIn)
	obey(f, link.ReleaseBuiltIn, func(ctx context.Context, w *Worker, recipe string) error {
		return f.Store.ReleaseBuiltIn(ctx, recipe, w.Epoch)
	})
}

// pinBuiltIn takes a digest only from a worker that has never served a team, since every team will run that image.
// The bytes may follow from any worker that has them: whoever fetches them holds them to the digest.
func (f *Front) pinBuiltIn(ctx context.Context, w *Worker, offered store.BuiltIn) (link.Pin, error) {
	if max(len(offered.Recipe), len(offered.Name)) > maxRecipe || offered.Digest != "" && !archive.IsDigest(offered.Digest) {
		return link.Pin{}, fault.New(fault.Invalid, "a worker sent a built-in template's name or digest that cannot be one")
	}
	pinned, err := f.Store.BuiltIn(ctx, offered.Recipe)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return link.Pin{}, err
	}
	pin := link.Pin{Digest: pinned.Digest, Size: pinned.Size}
	_, err = f.Catalogue.About(ctx, link.BuiltInPrefix+pinned.Digest)
	switch pin.Stored = err == nil; {
	case pin.Stored && pinned.Holder != 0:
		return pin, f.Store.ReleaseBuiltIn(ctx, pinned.Recipe, pinned.Holder)
	case !fault.Is(err, fault.NotFound):
		return pin, err
	case pinned.Holder != 0 && pinned.Holder != w.Epoch:
		return pin, nil
	case offered.Digest != "" && offered.Digest == pinned.Digest:
		offered.Size = pinned.Size
	default:
		if served, err := f.Store.HasServed(ctx, w.Epoch); err != nil || served {
			return pin, err
		}
	}
	offered.Holder = w.Epoch
	if err = f.Store.LeaseBuiltIn(ctx, offered, pinned.Digest); errors.Is(err, store.ErrNotFound) {
		return link.Pin{}, nil // another has just taken it, and the next call tells what for
	}
	if pin.Leased = true; err == nil && offered.Digest != "" && offered.Digest != pinned.Digest {
		pin.Digest, pin.Size = offered.Digest, offered.Size
		f.Log.Info("a worker has provided a built-in template", "worker", w.Name, "template", offered.Name, "image", offered.Digest)
	}
	return pin, err
}
