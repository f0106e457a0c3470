package front

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
)

var errNotItsName = fault.New(fault.Unavailable, "the sandbox or the snapshot is no longer this worker's to use: call again")

// A shelf is one kind of name in the archive. Its functions get the name without its prefix.
type shelf struct {
	mayRead func(ctx context.Context, w *Worker, id string) error
	// mayWrite runs in the transaction that binds the name, and must not take a second connection.
	mayWrite func(ctx context.Context, tx *sql.Tx, w *Worker, id string) error
	// wanted returns those that are still in use.
	wanted func(ctx context.Context, ids []string) ([]string, error)
}

func (f *Front) shelfOf(name string) (shelf, string, error) {
	for prefix, s := range f.shelves {
		if id, ok := strings.CutPrefix(name, prefix); ok {
			return s, id, nil
		}
	}
	return shelf{}, "", fault.New(fault.Invalid, "the archive has no names like %.64q", name)
}

func (f *Front) mayRead(ctx context.Context, w *Worker, name string) error {
	s, id, err := f.shelfOf(name)
	if err == nil {
		err = s.mayRead(ctx, w, id)
	}
	return asNotItsName(err)
}

func asNotItsName(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return errNotItsName
	}
	return err
}

func (f *Front) answerArchive() {
	f.shelves[node.SandboxPrefix] = shelf{
		mayRead: func(ctx context.Context, w *Worker, id string) error {
			_, err := f.owned(ctx, w, id)
			return err
		},
		mayWrite: func(ctx context.Context, tx *sql.Tx, w *Worker, id string) error {
			return store.LockOwned(ctx, tx, id, w.Epoch)
		},
		wanted: f.Store.Unended,
	}
	f.shelves[node.SnapshotPrefix] = shelf{
		mayRead: func(ctx context.Context, w *Worker, id string) error {
			teams, err := f.Store.TeamsOfSnapshots(ctx, []string{id})
			if err != nil {
				return err
			}
			if teams[id] == "" {
				return fault.New(fault.NotFound, "the snapshot has been deleted")
			}
			return w.May(ctx, teams[id], aSnapshot+id)
		},
		// Its row comes afterwards, and from then on it cannot be replaced.
		mayWrite: func(ctx context.Context, tx *sql.Tx, _ *Worker, id string) error {
			return store.CheckNoSnapshot(ctx, tx, id)
		},
		wanted: func(ctx context.Context, ids []string) ([]string, error) {
			teams, err := f.Store.TeamsOfSnapshots(ctx, ids)
			return slices.Collect(maps.Keys(teams)), err
		},
	}

	link.Offer.Handle(f.calls, f.Catalogue.Offer)
	link.Vouched.Handle(f.calls, f.Catalogue.Vouched)
	answer(f, link.Commit, func(ctx context.Context, w *Worker, in archive.Commit) (archive.Lacking, error) {
		return f.Catalogue.CommitFenced(ctx, in, func(ctx context.Context, tx *sql.Tx) error {
			s, id, err := f.shelfOf(in.Name)
			if err == nil {
				err = s.mayWrite(ctx, tx, w, id)
			}
			return asNotItsName(err)
		})
	})
	answer(f, link.Lookup, func(ctx context.Context, w *Worker, in archive.Lookup) (archive.Set, error) {
		if err := f.mayRead(ctx, w, in.Name); err != nil {
			return archive.Set{}, err
		}
		return f.Catalogue.Lookup(ctx, in)
	})
	answer(f, link.Locate, func(ctx context.Context, w *Worker, in archive.Locate) (none archive.Located, _ error) {
		if err := f.mayRead(ctx, w, in.Name); err != nil {
			return none, err
		}
		return f.Catalogue.Locate(ctx, in)
	})
}

func (f *Front) sweepArchive(ctx context.Context) error {
	wanted := archive.Wanted{}
	for prefix, s := range f.shelves {
		wanted[prefix] = s.wanted
	}
	_, err := f.Catalogue.Sweep(store.Patiently(ctx), archive.Grace, wanted)
	return err
}
