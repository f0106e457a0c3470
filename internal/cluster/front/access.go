package front

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

// The things of a team's that a worker can be granted. The last two are followed by a name.
const (
	// itsTeam lets it read the team's settings, and add sandboxes and records. It lasts as long as the run, since records come late.
	itsTeam   = "team"
	aSecret   = "secret "
	aSnapshot = "snapshot "
)

// aReference is aSecret for one that a caller names, which is not given if it is an operator's.
const aReference = aSecret + control.Referenced

const (
	forRun = 100 * 365 * 24 * time.Hour
	// forStart covers a wait in the queue and the pull of an image. After that, a sandbox's row says what it needs.
	forStart = 10 * time.Minute
	// rememberAccess is how long a worker can still get a secret that it no longer needs.
	rememberAccess = 5 * time.Second
)

// access remembers a worker's grants, to spare the database.
type access struct {
	// given holds until when this front need not grant a grantKey again.
	given sync.Map
	// held holds the heldThings of each team.
	held sync.Map
}

type grantKey struct{ team, thing string }

type heldThings struct {
	at     time.Time
	things []string
}

func named(kind string, names []string) (things []string) {
	for _, name := range names {
		things = append(things, kind+name)
	}
	return things
}

// Grant lets the worker serve a team, and have some of its things for at least nine tenths of a span.
func (w *Worker) Grant(ctx context.Context, team string, span time.Duration, things ...string) error {
	if err := w.grant(ctx, team, forRun, []string{itsTeam}); err != nil {
		return err
	}
	return w.grant(ctx, team, span, things)
}

func (w *Worker) grant(ctx context.Context, team string, span time.Duration, things []string) error {
	now := time.Now()
	things = slices.DeleteFunc(slices.Clone(things), func(thing string) bool {
		until, given := w.access.given.Load(grantKey{team, thing})
		return given && until.(time.Time).Sub(now) > span-span/10
	})
	if len(things) == 0 {
		return nil
	}
	if err := w.front.Store.Grant(ctx, w.Epoch, team, things, span); err != nil {
		return err
	}
	for _, thing := range things {
		w.access.given.Store(grantKey{team, thing}, now.Add(span))
	}
	w.access.held.Delete(team)
	return nil
}

// things returns what the worker has been granted of a team's, and the secrets that its sandboxes' rows name, in order.
func (w *Worker) things(ctx context.Context, team string, afresh bool) ([]string, error) {
	if held, ok := w.access.held.Load(team); ok && !afresh && time.Since(held.(heldThings).at) < rememberAccess {
		return held.(heldThings).things, nil
	}
	f, began := w.front, time.Now()
	things, err := f.Store.Grants(ctx, w.Epoch, team)
	if err != nil || !slices.Contains(things, itsTeam) {
		return nil, err
	}
	w.access.given.LoadOrStore(grantKey{team, itsTeam}, began.Add(forRun))
	owned, err := f.Store.Networks(ctx, w.Epoch, team)
	if err != nil {
		return nil, err
	}
	for _, record := range owned {
		secrets, _ := f.control.SecretsOf(record) // one whose rules cannot be read has no network
		things = append(things, named(aSecret, secrets)...)
	}
	slices.Sort(things)
	things = slices.Compact(things)
	w.access.held.Store(team, heldThings{began, things})
	return things, nil
}

// has is May as a question.
func (w *Worker) has(ctx context.Context, team string, things ...string) (bool, error) {
	if _, serves := w.access.given.Load(grantKey{team, itsTeam}); serves && len(things) == 0 {
		return true, nil
	}
	for _, afresh := range []bool{false, true} {
		held, err := w.things(ctx, team, afresh)
		if err != nil {
			return false, err
		}
		lacks := func(thing string) bool {
			_, found := slices.BinarySearch(held, thing)
			return !found
		}
		if held != nil && !slices.ContainsFunc(things, lacks) {
			return true, nil
		}
	}
	return false, nil
}

// May fails unless the worker serves a team, and may have those things of it.
func (w *Worker) May(ctx context.Context, team string, things ...string) error {
	if has, err := w.has(ctx, team, things...); has || err != nil {
		return err
	}
	w.front.Log.Warn("a worker asked for what it has not been given", "worker", w.Name, "team", team, "things", things)
	return fault.New(fault.Forbidden, "the worker has not been given what this needs; if a snapshot or the policy has just changed, call again")
}

// forgetLapsed bounds what is remembered.
func (a *access) forgetLapsed() {
	for key, until := range a.given.Range {
		if time.Now().After(until.(time.Time)) {
			a.given.CompareAndDelete(key, until)
		}
	}
	a.held.Clear()
}
