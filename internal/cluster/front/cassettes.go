package front

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/cassette"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// A cassette is a name in the archive, which a worker can read, or write, only while it has it on loan.

var tapeChoices = []string{control.ChoiceRecord, control.ChoiceReplay}

// cassettesOf returns the things that a worker needs for a sandbox with that metadata.
func cassettesOf(metadata map[string]string) (things []string) {
	for _, choice := range tapeChoices {
		if name := metadata[choice]; cassette.CheckName(name) == nil {
			things = append(things, choice+" "+name)
		}
	}
	return things
}

func (f *Front) answerCassettes() {
	f.shelves[cassette.ArchivePrefix] = shelf{
		mayRead: func(ctx context.Context, w *Worker, id string) error {
			team, name, _ := strings.Cut(id, "/")
			return f.Store.CheckLent(ctx, w.Epoch, team, name)
		},
		mayWrite: func(ctx context.Context, tx *sql.Tx, w *Worker, id string) error {
			team, name, _ := strings.Cut(id, "/")
			return store.LockRecording(ctx, tx, w.Epoch, team, name)
		},
		wanted: func(_ context.Context, ids []string) ([]string, error) { return ids, nil }, // until they are removed
	}
	obey(f, link.BorrowCassette, f.lend)
	obey(f, link.ReturnCassette, func(ctx context.Context, w *Worker, id string) error { return f.Store.EndLoan(ctx, w.Epoch, id) })
}

func (f *Front) lend(ctx context.Context, w *Worker, loan store.Loan) error {
	if err := cassette.CheckName(loan.Name); err != nil {
		return err
	}
	choice, inTheWay := control.ChoiceReplay, []string{control.ChoiceRecord}
	if loan.Records {
		choice, inTheWay = control.ChoiceRecord, tapeChoices
	}
	record, err := f.Store.Sandbox(ctx, loan.Sandbox)
	switch {
	case errors.Is(err, store.ErrNotFound): // it is starting
		if err = w.May(ctx, loan.Team, choice+" "+loan.Name); err == nil && loan.Records {
			err = f.checkCassetteRoom(ctx, loan.Team)
		}
	case err == nil && (record.Epoch != w.Epoch || record.Team != loan.Team || record.Metadata[choice] != loan.Name):
		err = errNotItsName
	}
	if err != nil {
		return err
	}
	switch err = f.Store.Lend(ctx, w.Epoch, loan, inTheWay...); {
	case errors.Is(err, store.ErrInUse):
		return cassette.ErrInUse(loan.Name)
	case errors.Is(err, store.ErrStillLent):
		return fault.New(fault.Unavailable, "the sandbox's last worker has yet to put its cassette in the storage: call again shortly")
	}
	return asNotItsName(err)
}

// storedCassettes returns a team's, with what is said of each.
func (f *Front) storedCassettes(ctx context.Context, team string) (names []string, abouts []cassette.About, _ error) {
	prefix := cassette.ArchiveName(team, "")
	entries, err := f.Catalogue.Below(ctx, prefix)
	for _, entry := range entries {
		var about cassette.About
		_ = json.Unmarshal(entry.About, &about) // it is listed all the same, so that it can be removed
		names, abouts = append(names, strings.TrimPrefix(entry.Name, prefix)), append(abouts, about)
	}
	return names, abouts, err
}

func (f *Front) checkCassetteRoom(ctx context.Context, team string) error {
	_, abouts, err := f.storedCassettes(ctx, team)
	var used policy.Size
	for _, about := range abouts {
		used += about.Size
	}
	return cmp.Or(err, cassette.CheckRoom(used))
}

// Cassettes implements control.CassetteShelf.
func (f *Front) Cassettes(ctx context.Context, team string) ([]cassette.Summary, error) {
	names, abouts, err := f.storedCassettes(ctx, team)
	if err != nil {
		return nil, err
	}
	unfinished := []string{}
	for _, about := range abouts {
		if about.Recorder != "" {
			unfinished = append(unfinished, about.Recorder)
		}
	}
	recording, err := f.Store.Recorders(ctx, team, unfinished)
	all := make([]cassette.Summary, len(names))
	for i, about := range abouts {
		all[i] = cassette.Summary{Name: names[i], Template: about.Template, RecordedAt: about.RecordedAt}
		if about.Recorder != "" && !slices.Contains(recording, about.Recorder) {
			now, err := f.aboutCassette(ctx, team, names[i]) // it may have been finished since it was listed
			all[i].Cut = err != nil || now.Recorder == about.Recorder
		}
	}
	return all, err
}

func (f *Front) aboutCassette(ctx context.Context, team, name string) (about cassette.About, _ error) {
	encoded, err := f.Catalogue.About(ctx, cassette.ArchiveName(team, name))
	if err != nil {
		return about, err
	}
	_ = json.Unmarshal(encoded, &about) // a worker refuses one that is damaged
	return about, nil
}

// RemoveCassette implements control.CassetteShelf.
func (f *Front) RemoveCassette(ctx context.Context, team, name string) error {
	if err := cassette.CheckName(name); err != nil {
		return err
	}
	err := f.Store.UnlessInUse(ctx, team, name, tapeChoices, func(tx *sql.Tx) error {
		removed, err := archive.RemoveIn(ctx, tx, cassette.ArchiveName(team, name))
		if err == nil && !removed {
			return cassette.ErrMissing(name)
		}
		return err
	})
	if errors.Is(err, store.ErrInUse) {
		return cassette.ErrInUse(name)
	}
	return err
}

// replay gives a worker what the sandbox that it is about to create needs.
func (rt *router) replay(out http.ResponseWriter, r *http.Request, by control.Principal) {
	l, name := rt.relayFor(by), r.PathValue("name")
	if !rt.keep(out, r, l, maxKeyed) {
		return
	}
	about, err := rt.aboutCassette(r.Context(), by.Team, name)
	request := control.CreateRequest{Template: about.Template, Metadata: map[string]string{}}
	for choice, value := range about.Choices {
		if slices.Contains(control.PlacingChoices, choice) {
			request.Metadata[choice] = value
		}
	}
	if request.Metadata[control.ChoiceReplay] = name; err == nil || fault.Is(err, fault.NotFound) {
		err = rt.placeNew(r.Context(), l, by, &request)
	}
	if err != nil {
		rt.Errors.WriteError(out, r, err)
		return
	}
	rt.pass(out, r, l)
}
